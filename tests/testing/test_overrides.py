from enum import Enum

import anyio
import pytest

from aioopenfeature import FlagResolutionDetails, Hook, OpenFeature, Provider, api
from aioopenfeature.errors import FlagNotFoundError, ProviderFatalError
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from aioopenfeature.testing import FlagOverrides

pytestmark = pytest.mark.anyio


def provider():
    return InMemoryProvider({key: InMemoryFlag("a", {"a": "real"}) for key in ("one", "two")})


@pytest.fixture
async def instance():
    async with OpenFeature(provider()) as instance:
        yield instance


async def values(instance, domain=None):
    return [await instance.get_client(domain).get_string_value(k, "-") for k in ("one", "two")]


async def test_a_block_overrides_only_its_flags_in_every_domain(instance):
    await instance.set_provider(provider(), "shop")
    with FlagOverrides({"one": "fake"}, instance):
        assert await values(instance) == await values(instance, "shop") == ["fake", "real"]
        async with OpenFeature(provider()) as other:
            assert await values(other) == ["real", "real"]
    assert await values(instance) == ["real", "real"]


async def test_an_exception_ends_the_block(instance):
    with pytest.raises(KeyError), FlagOverrides({"one": "fake"}, instance):
        raise KeyError
    assert await values(instance) == ["real", "real"]


async def test_blocks_nest_and_may_end_in_any_order(instance):
    outer = FlagOverrides({"one": "outer", "two": "outer"}, instance).__enter__()
    with FlagOverrides({"one": "inner"}, instance):
        outer["one"] = "changed"
        assert await values(instance) == ["inner", "outer"]
        outer.__exit__()
        assert await values(instance) == ["inner", "real"]
    outer["two"] = "too late"
    assert await values(instance) == ["real", "real"]


async def test_it_changes_like_a_dict(instance):
    with FlagOverrides(api=instance) as flags:
        flags.update({Enum("Flag", {"ONE": "one"}).ONE: "x", "two": "y"})
        assert await values(instance) == ["x", "y"]
        del flags["one"]
        assert (await values(instance), dict(flags)) == (["real", "y"], {"two": "y"})


@pytest.mark.parametrize(
    ("kind", "default", "value"),
    [("boolean", True, False), ("integer", 1, 0), ("float", 1.0, 2), ("object", {}, {"a": [1]})],
)
async def test_every_type(instance, kind, default, value):
    with FlagOverrides({"one": value}, instance):
        details = await getattr(instance.get_client(), f"get_{kind}_details")("one", default)
    assert (details.value, details.reason) == (value, "STATIC")


async def test_a_callers_edit_does_not_change_the_override(instance):
    with FlagOverrides({"one": {"a": [1]}}, instance):
        (await instance.get_client().get_object_value("one", {}))["a"].append(2)
        assert await instance.get_client().get_object_value("one", {}) == {"a": [1]}


async def test_targeting_details_and_errors(instance):
    targeted = InMemoryFlag(
        "a", {"a": "x", "b": "y"}, context_evaluator=lambda _, user: user.targeting_key
    )
    ask = instance.get_client().get_string_details
    with FlagOverrides({"one": targeted}, instance) as flags:
        assert (await ask("one", "-", {"targetingKey": "b"})).value == "y"
        flags["one"] = FlagResolutionDetails("z", variant="c", reason="SPLIT")
        assert (await ask("one", "-")).variant == "c"
        for given, code in [
            (FlagNotFoundError, "FLAG_NOT_FOUND"),
            (TimeoutError(), "GENERAL"),
            (True, "TYPE_MISMATCH"),
        ]:
            flags["one"] = given
            details = await ask("one", "-")
            assert (details.value, details.error_code) == ("-", code)


async def test_hooks_run(instance):
    seen = []

    class Watch(Hook):
        def after(self, hook_context, details, hints):
            seen.append(details.value)

    instance.add_hooks([Watch()])
    with FlagOverrides({"one": "fake"}, instance):
        await values(instance)
    assert seen == ["fake", "real"]


async def test_it_needs_no_working_provider():
    class Broken(InMemoryProvider):
        async def initialize(self, evaluation_context):
            raise ProviderFatalError("no key")

    instance = OpenFeature(Broken())
    with FlagOverrides({"one": "fake"}, instance):
        assert await values(instance) == ["fake", "-"]
        await instance.stop()
        assert await values(instance) == ["fake", "-"]


async def test_it_does_not_wait_for_a_provider_that_is_starting():
    class Slow(InMemoryProvider):
        async def initialize(self, evaluation_context):
            await anyio.sleep_forever()

    instance = OpenFeature(Slow(), startup_timeout=float("inf"))
    with FlagOverrides({"one": "fake"}, instance), anyio.fail_after(10):
        assert await instance.get_client().get_string_value("one", "-") == "fake"
    await instance.stop()


@pytest.mark.parametrize("given", [None, api])
async def test_the_process_wide_instance_through_its_set_up_and_shutdown(given):
    with FlagOverrides({"one": "fake"}, given):
        for _ in range(2):
            api.configure(provider())
            assert await values(api) == ["fake", "real"]
            await api.shutdown()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["one"], "flags must map"),
        ([{"one": None}], "flag 'one': an override is"),
        ([{"": True}], "a flag's key must be"),
        ([{}, Provider()], "api must be an OpenFeature instance"),
        ([{}, OpenFeature], "not that class"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(TypeError, match=message):
        FlagOverrides(*arguments)


def test_one_block_at_a_time():
    with FlagOverrides() as flags, pytest.raises(RuntimeError, match="already"), flags:
        pass
