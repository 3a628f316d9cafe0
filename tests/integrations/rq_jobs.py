"""Jobs for real RQ workers. Their events wait for the end of the process."""

import rq

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.exporters import FileExporter
from aioopenfeature.integrations.rq import Worker

api = OpenFeature(exporters=[FileExporter("events", delivery=Delivery(flush_interval=3600))])


class SpawnWorker(Worker, rq.SpawnWorker):
    pass


class SimpleWorker(Worker, rq.SimpleWorker):
    pass


def tracks(user):
    for _ in range(2):
        api.get_sync_client().track("purchase", {"targeting_key": user})


def fails(user):
    tracks(user)
    raise LookupError


async def awaits(user):
    for _ in range(2):
        await api.get_client().track("purchase", {"targeting_key": user})


def tracks_with_no_loop(user):
    for _ in range(2):
        api.get_client().track_nowait("purchase", {"targeting_key": user})


def has_no_sink(user):
    OpenFeature().get_sync_client().get_boolean_value("mine", False, {"targeting_key": user})


def on_success(job, connection, result):
    tracks("callback")
