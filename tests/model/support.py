from aioopenfeature import EvaluationContext, Flag, OpenFeature
from aioopenfeature.exporters import FileExporter
from tests.spec.support import Collector, Stub, lines_in


async def record(folder, act, provider=None, **options):
    """Await `act(client)`. Returns the events, having checked that the file holds just the same."""
    collector = Collector()
    async with OpenFeature(provider, exporters=[collector, FileExporter(folder)], **options) as api:
        await act(api.get_client())
    written = sorted(lines_in(folder), key=lambda line: line["eventId"])
    assert written == [e.to_dict() for e in sorted(collector.events, key=lambda e: e.id)]
    return collector.events


async def check_stands_for(given, text, folder):
    """Check that an object becomes this text in every place that takes text."""

    async def act(client):
        context = EvaluationContext(given, {"one": given, "many": [given]})
        await client.get_boolean_value(given, False, context)
        await client.track(given, context, {"detail": given}, event_id=given)

    events = {event.kind: event for event in await record(folder, act, Stub())}
    exposure, tracked = events["feature"], events["tracking"]
    found = [
        Flag(given, False).key,
        exposure.flag_key,
        exposure.replace(variant=given).variant,
        tracked.name,
        tracked.id,
        tracked.context.targeting_key,
        tracked.context.attributes["one"],
        tracked.context.attributes["many"][0],
        tracked.details.attributes["detail"],
    ]
    if type(given).__hash__ is not None:
        found += EvaluationContext("u", {given: 1}).attributes
    assert {(type(one), one) for one in found} == {(str, text)}
