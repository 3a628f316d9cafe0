"""What the applications of `test_production_servers` share: a flag file that is read at import.

A full batch is sent at once, and the rest only as the process exits.
"""

import asyncio
import os
import time

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.exporters import FileExporter, WebhookExporter
from aioopenfeature.providers import FileProvider

options = {"kinds": ["tracking"], "delivery": Delivery(batch_size=300, flush_interval=3600)}
if url := os.environ.get("SHOP_WEBHOOK"):
    exporter = WebhookExporter(url, **options)
else:
    exporter = FileExporter("events", **options)
api = OpenFeature(
    FileProvider("flags.json", poll_interval=0.1),
    exporters=[exporter],
    shutdown_timeout=25,  # The machine may be busy.
)
client = api.get_sync_client()
assert client.get_string_value("banner", "default") in ("old", "new")


def look():
    """Say which worker this is, and what it reads. It lingers, so that others get a turn."""
    time.sleep(0.01)
    return [os.getpid(), client.get_string_value("banner", "default")]


def buy(number):
    time.sleep(0.001)  # Another request now runs, if the server has threads or greenlets.
    details = {
        "value": int(number),
        "banner": client.get_string_value("banner", "default"),
        "sees_a_loop": asyncio._get_running_loop() is not None,
    }
    client.track("purchase", None, details)


def serve(what):
    return look() if what == "look" else buy(what)
