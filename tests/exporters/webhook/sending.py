from aioopenfeature import Delivery, OpenFeature


async def send(exporter, *events, **delivery):
    """Track each name, or tuple of arguments, and return the exporter's counts after the stop."""
    async with OpenFeature(exporters=[exporter], delivery=Delivery(**delivery)) as api:
        for event in events:
            api.get_client().track_nowait(*([event] if isinstance(event, str) else event))
        await api.flush(60)
    return api.stats()[exporter.name]


def accepted(stub):
    return [e for r in stub.requests if r.status == 200 for e in r.json["events"]]
