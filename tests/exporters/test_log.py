import json
import logging
import threading
import uuid
from contextlib import contextmanager

import pytest

from aioopenfeature.exporters import LogExporter
from tests.exporters.contract import Harness, RemoteExporterContract
from tests.exporters.services import deliver


class Handler(logging.Handler):
    def __init__(self):
        super().__init__()
        self.records = []
        self.fails = lambda record: False
        self.free = threading.Lock()

    def emit(self, record):
        if self.fails(record):
            raise OSError(f"could not write {record.getMessage()}")
        if self.free.acquire(timeout=30):
            self.free.release()
        self.records.append(record)

    def events(self):
        assert all(json.loads(r.getMessage()) == r.openfeature_event for r in self.records)
        return [record.openfeature_event for record in self.records]

    @contextmanager
    def outage(self):
        self.fails = lambda record: True
        yield
        self.fails = lambda record: False


@pytest.fixture
def handler():
    return Handler()


@pytest.fixture
def logger(handler):
    logger = logging.getLogger(uuid.uuid4().hex)
    logger.propagate = False
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    return logger


class TestContract(RemoteExporterContract):
    @pytest.fixture
    def harness(self, logger, handler):
        faults = {"outage": handler.outage, "stall": lambda: handler.free}
        return Harness(LogExporter(logger), handler.events, idempotent=True, **faults)


@pytest.mark.asyncio
async def test_a_record_is_one_line_at_the_chosen_level(logger, handler):
    await deliver(LogExporter(logger.name, "warning"), ["two\nlines\u2028%s"])
    [record] = handler.records
    assert (record.name, record.levelname) == (logger.name, "WARNING")
    assert len(record.getMessage().splitlines()) == 1


@pytest.mark.asyncio
async def test_a_failing_handler_gets_no_record_twice(logger, handler):
    failures = iter([False, False, True, False, False])
    handler.fails = lambda record: next(failures)
    stats = await deliver(LogExporter(logger), "abcd")
    assert [event["key"] for event in handler.events()] == list("abcd")
    assert stats.last_error.endswith("a logging handler raised OSError")


@pytest.mark.asyncio
@pytest.mark.parametrize(
    "deafen",
    [
        lambda logger: logger.setLevel(logging.WARNING),
        lambda logger: setattr(logger, "handlers", [logging.Handler(logging.WARNING)]),
        lambda logger: logger.handlers.clear(),
        lambda logger: setattr(logger, "handlers", [logging.NullHandler()]),
    ],
)
async def test_events_that_the_logger_would_discard_count_as_failed(logger, deafen):
    deafen(logger)
    stats = await deliver(LogExporter(logger), "ab")
    assert (stats.delivered, stats.failed) == (0, 2)
    assert "discards INFO records" in stats.last_error


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"level": "loud"}, "level must be"), ({"level": 0}, "level"), ({"logger": 3}, "logger must")],
)
def test_bad_settings_name_the_cause(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        LogExporter(**options)
