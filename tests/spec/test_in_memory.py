"""`InMemoryProvider`, which the specification's Appendix A asks of every SDK."""

from enum import Enum

import anyio
import pytest

from aioopenfeature import EvaluationContext, FlagResolutionDetails, ProviderEvent, Reason
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from tests.spec.support import Heard, settle

pytestmark = pytest.mark.anyio

ARMS = {"a": "red", "b": "blue"}


async def evaluate(api, flag, context=None):
    await api.set_provider(InMemoryProvider({"flag": flag}))
    details = await api.get_client().get_string_details("flag", "mine", context)
    return details.value, details.variant, details.error_code or details.reason


def chosen(flag, context):
    return context.attributes.get("arm")


async def chosen_later(flag, context):
    await anyio.lowlevel.checkpoint()
    return chosen(flag, context)


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        (InMemoryFlag("a", ARMS), ("red", "a", "STATIC")),
        ({"default_variant": "b", "variants": ARMS}, ("blue", "b", "STATIC")),
        (InMemoryFlag(None, ARMS), ("mine", None, "DEFAULT")),
        (InMemoryFlag("a", ARMS, {}, InMemoryFlag.State.DISABLED), ("mine", None, "DISABLED")),
        (InMemoryFlag("a", ARMS, {}, "DISABLED", lambda *_: 1 / 0), ("mine", None, "DISABLED")),
        (InMemoryFlag("a", ARMS, context_evaluator=lambda *_: 1 / 0), ("mine", None, "GENERAL")),
        (InMemoryFlag("a", {"a": 1}), ("mine", None, "TYPE_MISMATCH")),
    ],
)
async def test_a_flag_gives_its_variant_or_the_callers_default(api, flag, expected):
    assert await evaluate(api, flag) == expected


@pytest.mark.parametrize("evaluator", [chosen, chosen_later])
async def test_targeting_names_a_variant(api, evaluator):
    flag = InMemoryFlag("a", ARMS, context_evaluator=evaluator)
    assert await evaluate(api, flag, {"arm": "b"}) == ("blue", "b", "TARGETING_MATCH")
    assert await evaluate(api, flag) == ("red", "a", "DEFAULT")
    assert await evaluate(api, flag, {"arm": "z"}) == ("mine", None, "GENERAL")


async def test_targeting_may_give_whole_details_as_in_the_official_sdk(api):
    def split(flag, context):
        return FlagResolutionDetails(flag.variants["b"], reason=Reason.SPLIT, variant="b")

    flag = InMemoryFlag("a", ARMS, context_evaluator=split)
    assert await evaluate(api, flag) == ("blue", "b", "SPLIT")
    assert flag.resolve(EvaluationContext("u")).value == flag.resolve(None).value == "blue"


async def test_keys_and_variants_may_be_enums(api, client):
    name = Enum("Name", {"FLAG": "flag", "A": "a", "B": "b"})
    flag = InMemoryFlag(name.A, {name.A: "red", name.B: "blue"}, {}, "ENABLED", lambda *_: name.B)
    await api.set_provider(provider := InMemoryProvider({name.FLAG: flag}))
    details = await client.get_string_details(name.FLAG, "mine")
    assert (details.flag_key, details.value, details.variant) == ("flag", "blue", "b")
    assert provider.flag(name.FLAG) is flag


async def test_no_edit_by_a_caller_changes_a_flag(api, client):
    variants = {"dict": {"sizes": [1]}, "tuple": ([1],)}
    flags = {name: InMemoryFlag(name, variants) for name in variants}
    await api.set_provider(InMemoryProvider(flags))
    flags.clear()
    variants["dict"]["sizes"].append(2)
    (await client.get_object_value("dict", {}))["sizes"].append(3)
    (await client.get_object_value("tuple", {}))[0].append(3)
    assert await client.get_object_value("dict", {}) == {"sizes": [1]}
    assert await client.get_object_value("tuple", {}) == ([1],)


async def test_an_update_is_served_at_once_and_names_the_old_and_new_keys(api, client):
    a, b = InMemoryFlag("a", ARMS), InMemoryFlag("b", ARMS)
    await api.set_provider(provider := InMemoryProvider({"gone": a, "kept": a}))
    client.add_handler(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, heard := Heard())
    provider.update_flags({"kept": b, "new": a})
    provider.update_flag("new", b)
    with pytest.raises(TypeError, match="'bad'"):
        provider.update_flags({"kept": a, "bad": True})
    assert [await client.get_string_value(key, "") for key in ("kept", "new")] == ["blue"] * 2
    missing = await client.get_string_details("gone", "")
    assert (missing.error_code, missing.error_message) == (
        "FLAG_NOT_FOUND",
        "Flag 'gone' not found",
    )
    await settle()
    assert [details.flags_changed for details in heard] == [["gone", "kept", "new"], ["new"]]
    assert (provider.flag("new"), provider.flag("gone")) == (b, None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([InMemoryFlag("a", ARMS)], "flags must map keys"),
        ({"f": True}, "'f' must be an InMemoryFlag"),
        ({7: InMemoryFlag("a", ARMS)}, "key must be a string"),
        ({"f": {"default_variant": "z", "variants": ARMS}}, "'f': default_variant 'z' is not"),
        ({"f": {"default_variant": "a", "variants": ["a"]}}, "'f': variants must map"),
        ({"f": {"default_variant": "a", "variants": ARMS, "state": "off"}}, "'f': state must be"),
        ({"f": {"default_variant": "a", "variants": ARMS, "flag_metadata": "v1"}}, "flag_metadata"),
        ({"f": {"default_variant": "a", "variants": ARMS, "context_evaluator": 1}}, "context_eval"),
        ({"f": {"default": "a", "variants": ARMS}}, "'f': .*'default'"),
    ],
)
def test_a_wrong_definition_names_its_flag(flags, message):
    with pytest.raises((TypeError, ValueError), match=message):
        InMemoryProvider(flags)
