import json
import logging
from decimal import Decimal
from unittest import mock

import pytest

from aioopenfeature import OpenFeature
from aioopenfeature.hooks import LoggingHook
from tests.hooks.support import PRIVATE, TELLTALES, USER, Flags

pytestmark = pytest.mark.anyio

LOGGER = "aioopenfeature.evaluations"
COMMON = {"domain": "shop", "provider_name": "flags", "flag_key": "on", "default_value": False}


@pytest.fixture(autouse=True)
def at_debug(caplog):
    caplog.set_level(logging.DEBUG, LOGGER)


async def evaluate(hook, key, default=False):
    async with OpenFeature(Flags(), hooks=[hook], private_attributes=list(PRIVATE)) as api:
        client = api.get_client("shop")
        get = client.get_boolean_value if isinstance(default, bool) else client.get_object_value
        with api.transaction_context(USER):
            return await get(key, default)


def logged(caplog, name=LOGGER):
    records = [record for record in caplog.records if record.name == name]
    for record in records:
        text = record.getMessage().removeprefix("Flag evaluation ")
        assert json.loads(text) == record.openfeature_evaluation
        assert len(text.splitlines()) == 1
    return [(record.levelname, record.openfeature_evaluation) for record in records]


async def test_an_evaluation_logs_the_fields_of_appendix_a(caplog):
    await evaluate(LoggingHook(), "on")
    outcome = {"reason": "TARGETING_MATCH", "variant": "yes", "value": True}
    assert logged(caplog) == [
        ("DEBUG", {"stage": "before", **COMMON}),
        ("DEBUG", {"stage": "after", **COMMON, **outcome}),
    ]


async def test_above_debug_only_errors_are_logged(caplog):
    caplog.set_level(logging.INFO, LOGGER)
    await evaluate(LoggingHook(), "on")
    await evaluate(LoggingHook(), "gone")
    error = {"flag_key": "gone", "error_code": "FLAG_NOT_FOUND", "error_message": "no such flag"}
    assert logged(caplog) == [("ERROR", {"stage": "error", **COMMON, **error})]


@pytest.mark.parametrize(
    ("key", "code"),
    [
        ("on", None),
        ("returns-quote", "INVALID_CONTEXT"),
        ("raises-quote", "INVALID_CONTEXT"),
        ("crashes", "GENERAL"),
    ],
)
async def test_nothing_of_the_context_is_logged_even_if_an_error_quotes_it(caplog, key, code):
    await evaluate(LoggingHook(), key)
    assert logged(caplog)[-1][1].get("error_code") == code
    assert [word for word in (*TELLTALES, "user-42") if word in str(logged(caplog))] == []
    assert not any(record.exc_info for record in caplog.records)


async def test_the_whole_context_is_logged_when_asked_for_but_never_a_credential(caplog):
    for key in ("on", "crashes"):
        await evaluate(LoggingHook(include_evaluation_context=True), key)
    contexts = [fields["evaluation_context"] for _, fields in logged(caplog)]
    assert contexts == [{"targetingKey": "user-42", **PRIVATE}] * 4
    assert "zoë+x@mail.test" in logged(caplog)[-1][1]["error_message"]
    assert "hunter2" not in caplog.text


async def test_odd_keys_and_defaults_stay_one_line_of_json(caplog):
    default = {"price": Decimal("1.5"), "nan": float("nan"), "odd": object(), "text": "\ud800"}
    assert await evaluate(LoggingHook(), "a\nb %s\u2028", default) is default
    fields = logged(caplog)[0][1]
    assert fields["flag_key"] == "a\nb %s\u2028"
    assert fields["default_value"] == {"price": 1.5, "nan": None, "text": "\ufffd"}


@pytest.mark.parametrize("logger", ["mine", logging.getLogger("mine")])
async def test_a_logger_of_ones_own(caplog, logger):
    await evaluate(LoggingHook(logger=logger), "gone")
    assert (len(logged(caplog, "mine")), logged(caplog)) == (1, [])


async def test_broken_logging_does_not_change_the_value(caplog):
    logger = logging.Logger("broken", logging.DEBUG)
    logger.addFilter(lambda record: 1 / 0)
    assert await evaluate(LoggingHook(logger=logger), "on") is True
    assert "LoggingHook failed: ZeroDivisionError" in caplog.text


def test_set_up_mistakes_raise_at_set_up():
    with pytest.raises(TypeError, match="include_evaluation_context must be True or False"):
        LoggingHook(logging.getLogger("mine"))
    with pytest.raises(TypeError, match="logger must be"):
        LoggingHook(logger=10)


@pytest.fixture
def structlog():
    module = pytest.importorskip("structlog")
    yield module
    module.reset_defaults()


@pytest.mark.parametrize("kind", ["filtering", "stdlib", "generic"])
async def test_a_structlog_logger_gets_the_fields_as_keys(structlog, kind):
    hook = LoggingHook(logger=structlog.get_logger(service="shop"))  # Before its configuration.
    wrappers = {
        "filtering": structlog.make_filtering_bound_logger(logging.DEBUG),
        "stdlib": structlog.stdlib.BoundLogger,
        "generic": structlog.BoundLogger,
    }
    capture = structlog.testing.LogCapture()
    structlog.configure([capture], wrappers[kind], logger_factory=lambda: logging.getLogger(LOGGER))
    await evaluate(hook, "gone")
    common = {"event": "Flag evaluation", "service": "shop", **COMMON, "flag_key": "gone"}
    error = {"error_code": "FLAG_NOT_FOUND", "error_message": "no such flag"}
    assert capture.entries == [
        {"log_level": "debug", "stage": "before", **common},
        {"log_level": "error", "stage": "error", **common, **error},
    ]


async def test_nothing_is_prepared_for_a_level_that_structlog_filters(structlog, monkeypatch):
    monkeypatch.setattr("aioopenfeature.hooks._logging.plain_copy", copied := mock.Mock())
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.INFO))
    assert await evaluate(LoggingHook(logger=structlog.get_logger().bind()), "on") is True
    copied.assert_not_called()


async def test_a_broken_processor_of_structlog_does_not_change_the_value(structlog, caplog):
    structlog.configure([lambda *_: 1 / 0])
    assert await evaluate(LoggingHook(logger=structlog.get_logger()), "on") is True
    assert "LoggingHook failed: ZeroDivisionError" in caplog.text
