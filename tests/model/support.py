from aioopenfeature import OpenFeature
from aioopenfeature.exporters import FileExporter
from tests.spec.support import Collector, lines_in


async def record(folder, act, provider=None, **options):
    """Await `act(client)`. Returns the events, having checked that the file holds just the same."""
    collector = Collector()
    async with OpenFeature(provider, exporters=[collector, FileExporter(folder)], **options) as api:
        await act(api.get_client())
    written = sorted(lines_in(folder), key=lambda line: line["eventId"])
    assert written == [e.to_dict() for e in sorted(collector.events, key=lambda e: e.id)]
    return collector.events
