"""Evaluate a flag, track a purchase, and find both in `events/`."""

import asyncio
from pathlib import Path

from aioopenfeature import EvaluationContext, OpenFeature, TrackingEventDetails
from aioopenfeature.exporters import FileExporter
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider


async def main() -> None:
    provider = InMemoryProvider({"new-checkout": InMemoryFlag("on", {"on": True, "off": False})})

    async with OpenFeature(provider, exporters=[FileExporter("events")]) as api:
        client = api.get_client()
        user = EvaluationContext("user-42", {"plan": "pro"})
        if await client.get_boolean_value("new-checkout", False, user):
            await client.track("purchase", user, TrackingEventDetails(99.5))

    for file in sorted(Path("events").glob("*.jsonl")):
        print(f"{file}:\n{file.read_text(encoding='utf-8')}")


if __name__ == "__main__":
    asyncio.run(main())
