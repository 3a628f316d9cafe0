import json
import sys

import anyio

from aioopenfeature import Delivery, Exporter, OpenFeature

COMMAND = [sys.executable, "-m", "aioopenfeature"]
SPOOL = '[delivery]\nspool = "spool"'
FILES = '[[exporters]]\nplugin = "file"\ndirectory = "events"\nname = "local"'
FLAGS = """
[provider]
plugin = "in-memory"
flags.new-checkout = { default_variant = "on", variants = { on = true, off = false } }
flags.banner = { default_variant = "a", variants = { a = "blü" }, flag_metadata = { version = 3 } }
flags.seats = { default_variant = "a", variants = { a = 10 } }
flags.ratio = { default_variant = "a", variants = { a = 0.5 } }
flags.layout = { default_variant = "a", variants = { a = { columns = [1, 2] } } }
flags.retired = { default_variant = "a", variants = { a = "x" }, state = "DISABLED" }
"""
#: A provider that tracks one event at a time, into a file, as the plugin `diary`.
DIARY = """
from pathlib import Path
from aioopenfeature.providers import InMemoryProvider

class Diary(InMemoryProvider):
    def __init__(self, path: Path, fail: bool = False):
        super().__init__()
        self.path, self.fail = path, fail

    def track(self, name, context, details):
        with self.path.open("a") as file:
            file.write(f"{name} {context.targeting_key}\\n")
        if self.fail:
            raise RuntimeError("the vendor said no")
"""


def webhook(server, extra=""):
    return f'[[exporters]]\nplugin = "webhook"\nurl = "{server.url}"\nname = "hook"\n{extra}'


def stored(folder):
    files = sorted((folder / "events").rglob("*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]


def accepted(server):
    taken = [request for request in server.requests if request.status == 200]
    return [event for request in taken for event in request.json["events"]]


class Down(Exporter):
    async def export(self, events):
        raise ConnectionError("down")


async def fill(api, count, domain=None):
    for number in range(count):
        await api.get_client(domain).track("purchase", {"targetingKey": f"user-{number}"})
    assert await api.persist()


def leave_backlog(folder, sink, count):
    """Leave events in the spool, as an application does that stops during an outage."""

    async def application():
        api = OpenFeature(exporters=[Down(name=sink)], delivery=Delivery(spool=folder / "spool"))
        await api.start()
        await fill(api, count)
        await api.stop(0)

    anyio.run(application)
