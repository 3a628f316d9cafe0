"""Sections 1.3, 1.4 and 2.2: typed evaluation, its details, and a provider's answers."""

import logging
from enum import Enum
from typing import get_args

import anyio
import pytest

from aioopenfeature import (
    ErrorCode,
    EvaluationContext,
    FlagEvaluationDetails,
    FlagEvaluationOptions,
    FlagResolutionDetails,
    FlagType,
    Provider,
    Reason,
    errors,
)
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from tests.spec.support import TYPED, Slow, Spy, Stub

pytestmark = pytest.mark.anyio

EXCEPTIONS = {
    ErrorCode.PROVIDER_NOT_READY: errors.ProviderNotReadyError,
    ErrorCode.PROVIDER_FATAL: errors.ProviderFatalError,
    ErrorCode.FLAG_NOT_FOUND: errors.FlagNotFoundError,
    ErrorCode.PARSE_ERROR: errors.ParseError,
    ErrorCode.TYPE_MISMATCH: errors.TypeMismatchError,
    ErrorCode.TARGETING_KEY_MISSING: errors.TargetingKeyMissingError,
    ErrorCode.INVALID_CONTEXT: errors.InvalidContextError,
    ErrorCode.GENERAL: errors.GeneralError,
}


@pytest.mark.spec("1.3.1.1", "1.3.3.1", "1.4.1.1", "1.4.3", "1.4.5", "1.4.6", "1.4.7")
@pytest.mark.parametrize("kind", TYPED)
async def test_each_type_has_a_value_method_and_a_details_method(api, client, kind):
    value, default = TYPED[kind]
    await api.set_provider(provider := Stub(value))
    arguments = {
        "flag_key": "flag",
        "default_value": default,
        "evaluation_context": EvaluationContext("u"),
        "flag_evaluation_options": FlagEvaluationOptions([hook := Spy()]),
    }
    expected = FlagEvaluationDetails("flag", value, "only", {}, Reason.STATIC)
    for suffix, result in (("value", value), ("details", expected)):
        method = getattr(client, f"get_{kind}_{suffix}")
        assert await method("flag", default) == await method(**arguments) == result
    assert provider.contexts == [EvaluationContext(), EvaluationContext("u")] * 2
    assert hook.log.count("spy.after") == 2
    assert hook.seen["after"][0].flag_type is FlagType(kind.upper())


@pytest.mark.spec("1.3.4")
async def test_a_value_of_another_type_gives_the_default(api, client):
    await api.set_provider(provider := Stub())
    for asked, (_, default) in TYPED.items():
        wrong = [value for kind, (value, _) in TYPED.items() if kind != asked] + [None, b"bytes"]
        for provider.answer in [one for one in wrong if (asked, one) != ("float", 7)]:
            details = await getattr(client, f"get_{asked}_details")("flag", default)
            assert details.value is default
            assert (details.error_code, details.variant) == (ErrorCode.TYPE_MISMATCH, None)


async def test_an_integer_serves_as_a_float_and_a_list_as_an_object(api, client):
    await api.set_provider(provider := Stub(7))
    assert repr(await client.get_float_value("flag", 0.0)) == "7.0"
    provider.answer = [1, 2]
    assert await client.get_object_value("flag", {}) == [1, 2]


@pytest.mark.spec("1.4.4.1", "2.2.8.1")
def test_details_are_generic():
    assert get_args(FlagEvaluationDetails[int]) == get_args(FlagResolutionDetails[int]) == (int,)


@pytest.mark.spec("1.4.7", "2.2.5")
async def test_every_reason_is_passed_on(api, client):
    await api.set_provider(provider := Stub())
    names = "STATIC DEFAULT TARGETING_MATCH SPLIT CACHED DISABLED UNKNOWN STALE ERROR"
    for reason in [*map(Reason, names.split()), "the provider's own", None]:
        provider.answer = FlagResolutionDetails(True, reason=reason)
        assert (await client.get_boolean_details("flag", False)).reason == reason


@pytest.mark.spec("1.4.6")
@pytest.mark.parametrize(
    "variant", [Enum("Arm", {"B": "b"}, type=str).B, Enum("Arm", {"B": "b"}).B]
)
async def test_a_variant_that_is_an_enum_is_its_value(api, client, variant):
    await api.set_provider(Stub(FlagResolutionDetails(True, variant=variant)))
    assert (await client.get_boolean_details("flag", False)).variant == "b"


@pytest.mark.spec("1.4.8", "1.4.9", "1.4.10", "1.4.13", "2.2.7", "2.3.3")
async def test_a_provider_fails_by_raising_or_by_giving_a_code(api, client):
    assert EXCEPTIONS.keys() == set(ErrorCode)
    await api.set_provider(provider := Stub())
    for code, exception in EXCEPTIONS.items():
        returned = FlagResolutionDetails("theirs", code, "why", Reason.STATIC, "arm")
        for provider.answer in (exception(error_message="why"), returned):
            details = await client.get_string_details("flag", "mine")
            assert details == FlagEvaluationDetails("flag", "mine", None, {}, "ERROR", code, "why")
            assert type(details.get_exception()) is exception
            assert str(details.get_exception()) == "why"


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("no text")


@pytest.mark.spec("1.4.8", "1.4.10", "1.4.13")
@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (OSError("no route"), "no route"),
        (TimeoutError(), "TimeoutError"),
        (Unprintable(), "Unprintable"),
        (ExceptionGroup("several", [KeyError()]), "several"),
        (FlagResolutionDetails(True, "A_CODE_OF_ITS_OWN", "odd"), "odd"),
    ],
    ids=["error", "no-message", "unprintable", "group", "unknown-code"],
)
async def test_any_other_failure_is_general(api, client, answer, message):
    await api.set_provider(Stub(answer))
    details = await client.get_boolean_details("flag", False)
    assert (details.value, details.error_code) == (False, ErrorCode.GENERAL)
    assert message in details.error_message


@pytest.mark.spec("1.4.10")
async def test_a_provider_that_returns_a_bare_value_fails_the_evaluation(api, client):
    class Bare(Provider):
        async def resolve(self, *_):
            return True

    await api.set_provider(Bare())
    details = await client.get_boolean_details("flag", False)
    assert (details.value, details.error_code) == (False, ErrorCode.GENERAL)
    assert "bool" in details.error_message


@pytest.mark.spec("1.4.10")
async def test_wrong_arguments_in_a_request_do_not_raise(api, client):
    await api.set_provider(Stub())
    for key in (None, 7, ["flag"], b"flag"):
        assert (await client.get_boolean_details(key, False)).error_code == "GENERAL"
    for options in ("fast", {"hooks": []}, FlagEvaluationOptions([Spy])):
        details = await client.get_boolean_details("flag", False, None, options)
        assert (details.value, details.error_code) == (False, "GENERAL")
        assert "flag_evaluation_options" in details.error_message
    for context in ("user", 7, [1], object()):
        assert await client.get_boolean_value("flag", False, context) is True


@pytest.mark.spec("1.4.11")
async def test_evaluations_log_only_the_first_failure_of_each_kind(api, client, caplog):
    await api.set_provider(provider := Stub())
    with caplog.at_level(logging.DEBUG, "aioopenfeature"):
        for provider.answer in (True, "wrong type", errors.FlagNotFoundError(), OSError()):
            await client.get_boolean_value("flag", False)
    codes = [message.split(": ")[1] for message in caplog.messages]
    assert (len(provider.contexts), codes) == (4, ["TYPE_MISMATCH", "FLAG_NOT_FOUND", "GENERAL"])


@pytest.mark.spec("1.4.12")
async def test_a_waiting_evaluation_holds_up_no_other(api, client):
    await api.set_provider(slow := Slow())
    await api.set_provider(Stub(), "quick")
    async with anyio.create_task_group() as group:
        group.start_soon(client.get_boolean_value, "flag", False)
        await slow.entered.wait()
        assert await api.get_client("quick").get_boolean_value("flag", False) is True
        assert slow.contexts == []
        slow.release.set()
    assert len(slow.contexts) == 1


@pytest.mark.spec("1.4.14", "1.4.15.1", "2.2.10")
@pytest.mark.parametrize("given", [{"s": "1.0", "b": True, "i": 2, "f": 0.1}, {}, None])
async def test_flag_metadata_is_an_immutable_copy(api, client, given):
    await api.set_provider(Stub(FlagResolutionDetails(True, flag_metadata=given)))
    details = await client.get_boolean_details("flag", False)
    assert details.flag_metadata == (given or {})
    assert details.flag_metadata is not given
    with pytest.raises(TypeError):
        details.flag_metadata["s"] = "changed"
    with pytest.raises(AttributeError):
        details.flag_metadata = {}


@pytest.mark.spec("2.2.1", "2.2.2.1", "2.2.3", "2.2.4", "2.2.5", "2.2.6", "2.2.9", "2.3.2")
@pytest.mark.parametrize("kind", TYPED)
async def test_a_provider_has_a_typed_method_for_each_type(kind):
    value, default = TYPED[kind]
    provider = InMemoryProvider({"flag": InMemoryFlag("arm", {"arm": value}, {"version": 3})})
    resolve = getattr(provider, f"resolve_{kind}_details")
    expected = FlagResolutionDetails(value, None, None, Reason.STATIC, "arm", {"version": 3})
    assert await resolve("flag", default) == expected
    assert await resolve("flag", default, EvaluationContext("u")) == expected


@pytest.mark.spec("2.2.2.1")
async def test_a_typed_method_wins_over_resolve(api, client):
    class Typed(Stub):
        async def resolve_string_details(self, flag_key, default_value, evaluation_context=None):
            return FlagResolutionDetails(f"{flag_key} {evaluation_context.targeting_key}")

    await api.set_provider(Typed(7))
    assert await client.get_string_value("flag", "", {"targetingKey": "u"}) == "flag u"
    assert await client.get_integer_value("flag", 0) == 7


@pytest.mark.spec("2.1.1")
def test_a_provider_is_named_after_its_class_unless_it_says():
    class Named(Provider):
        name = "mine"

    assert (Provider().get_metadata().name, Named().get_metadata().name) == ("Provider", "mine")
