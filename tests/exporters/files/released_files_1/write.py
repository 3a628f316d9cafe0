"""How the files in this folder were made. They stand for what users have stored: never edit them.

With commit 758714c on the path, `python write.py FOLDER` sends the same events to every format.
The tests also call `write` to put today's files beside them.
"""

import sys
from pathlib import Path

import anyio

from aioopenfeature import EvaluationContext, OpenFeature, TrackingEventDetails
from aioopenfeature.exporters import FileExporter
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider

#: Each folder's options.
LAYOUTS = {
    "jsonl": {"format": "jsonl"},
    "jsonl-gzip": {"format": "jsonl", "compression": "gzip"},
    "csv": {"format": "csv"},
    "csv-gzip": {"format": "csv", "compression": "gzip"},
    "csv-no-header": {"format": "csv", "header": False},
    "csv-gzip-no-header": {"format": "csv", "compression": "gzip", "header": False},
    "parquet": {"format": "parquet"},
}
NAMES = ["007", "=1+1", 'a;b "c"\nd', "é😀", "'quoted", "ann", "bob", "cy"]


async def write(folder, layouts=LAYOUTS, suffix=""):
    """Show `off` to four users, of whom one buys, and `on` to four, of whom three do."""
    provider = InMemoryProvider({})
    exporters = [
        FileExporter(folder / name, filename="{kind}.{format}", **LAYOUTS[name]) for name in layouts
    ]
    async with OpenFeature(provider, exporters=exporters) as api:
        client = api.get_client()
        for variant, names, buyers in [("off", NAMES[:4], 1), ("on", NAMES[4:], 3)]:
            flag = InMemoryFlag(variant, {"on": True, "off": False}, {"version": 3})
            provider.update_flag("checkout", flag)
            users = [EvaluationContext(name + suffix, {"plan": "pro"}) for name in names]
            for user in users:
                await client.get_boolean_value("checkout", False, user)
            await anyio.sleep(0.01)
            for user in users[:buyers]:
                await client.track("purchase", user, TrackingEventDetails(2.5, {"n": [1, "x"]}))
            await client.get_object_value("missing", {"a": 1}, users[0])
            await client.track("visit", users[0])


if __name__ == "__main__":
    anyio.run(write, Path(sys.argv[1]))
