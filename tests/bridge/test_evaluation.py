import threading
from contextvars import ContextVar
from datetime import UTC, datetime
from decimal import Decimal

import anyio
import pytest

pytest.importorskip("openfeature.provider")

from openfeature import exception as official_errors
from openfeature.evaluation_context import EvaluationContext as OfficialContext
from openfeature.flag_evaluation import FlagResolutionDetails
from openfeature.flag_evaluation import Reason as OfficialReason
from openfeature.provider import Metadata
from openfeature.provider.in_memory_provider import InMemoryFlag, InMemoryProvider

from aioopenfeature import ErrorCode, EvaluationContext, OpenFeature, Provider, Reason
from aioopenfeature.bridge import BridgedProvider
from tests.bridge.official import PATIENCE, Official, raising

pytestmark = pytest.mark.anyio


async def evaluate(provider, context=None):
    async with OpenFeature(provider) as api:
        return await api.get_client().get_string_details("flag", "default", context)


@pytest.mark.parametrize(
    ("kind", "value", "default"),
    [
        ("boolean", True, False),
        ("string", "B", "A"),
        ("integer", 2, 1),
        ("float", 2.5, 1.5),
        ("object", {"sizes": [1, 2]}, {}),
    ],
)
async def test_the_official_in_memory_provider_works_unchanged(kind, value, default):
    provider = InMemoryProvider({"flag": InMemoryFlag("b", {"b": value}, {"team": "pay"})})
    async with OpenFeature(provider) as api:
        details = await getattr(api.get_client(), f"get_{kind}_details")("flag", default)
        assert api.get_provider_metadata().name == "In-Memory Provider"
    assert (details.value, details.variant, details.flag_metadata) == (value, "b", {"team": "pay"})
    assert details.reason is Reason.STATIC


async def test_a_provider_needs_no_base_class():
    class Duck:
        def get_metadata(self):
            return Metadata("duck")

        def resolve_boolean_details(self, *, flag_key, default_value, evaluation_context):
            return FlagResolutionDetails(True)

    async with OpenFeature(Duck()) as api:
        assert await api.get_client().get_boolean_value("flag", False) is True
        missing = await api.get_client().get_string_details("flag", "default")
    assert missing.error_message == "duck gave no answer from resolve_string_details"


async def test_blocking_resolvers_overlap_and_leave_the_loop_free():
    """The calls end only once all twenty are under way and the loop has run beside them."""
    together, release = threading.Barrier(21), threading.Event()

    def sleep(*_):
        together.wait(PATIENCE)
        assert release.wait(PATIENCE)
        return FlagResolutionDetails("B")

    values = []

    async def one(client):
        values.append(await client.get_string_value("flag", "default"))

    async with OpenFeature(Official(sleep)) as api, anyio.create_task_group() as tasks:
        for _ in range(20):
            tasks.start_soon(one, api.get_client())
        await anyio.to_thread.run_sync(together.wait, PATIENCE)
        assert values == []
        assert anyio.to_thread.current_default_thread_limiter().borrowed_tokens == 0
        release.set()
    assert values == ["B"] * 20


async def test_a_hung_resolver_does_not_outlast_the_evaluation_timeout():
    release = threading.Event()
    provider = Official(lambda *_: release.wait(PATIENCE) and FlagResolutionDetails("late"))
    async with OpenFeature(provider, evaluation_timeout=0.05) as api:
        details = await api.get_client().get_string_details("flag", "default")
    release.set()
    assert (details.value, details.reason) == ("default", Reason.ERROR)


@pytest.mark.parametrize("inline", [False, True])
async def test_resolvers_see_context_variables_and_run_on_the_loop_only_if_inline(inline):
    request = ContextVar("request")
    provider = Official(lambda *_: FlagResolutionDetails(request.get()))
    request.set("request-7")
    assert (await evaluate(BridgedProvider(provider, inline=inline))).value == "request-7"
    assert (provider.threads == [threading.current_thread()]) is inline


async def test_an_own_async_resolver_is_awaited_on_asyncio_only(anyio_backend):
    class Both(Official):
        resolve_string_details = Official.resolve_string_details

        async def resolve_string_details_async(self, flag_key, default_value, evaluation_context):
            return FlagResolutionDetails("awaited")

    assert (await evaluate(Both())).value == {"asyncio": "awaited", "trio": "B"}[anyio_backend]


async def test_a_subclass_that_overrides_only_the_sync_form_is_not_bypassed():
    class Patched(InMemoryProvider):
        def resolve_string_details(self, flag_key, default_value, evaluation_context=None):
            return FlagResolutionDetails("patched")

    assert (await evaluate(Patched({"flag": InMemoryFlag("b", {"b": "B"})}))).value == "patched"


async def test_an_empty_stub_of_either_form_gives_way_to_the_other():
    class EmptyAsync(Official):
        async def resolve_string_details_async(self, flag_key, default_value, evaluation_context):
            pass

    class EmptySync(Official):
        async def resolve_string_details_async(self, flag_key, default_value, evaluation_context):
            return FlagResolutionDetails("awaited")

    assert (await evaluate(EmptyAsync())).value == "B"
    assert (await evaluate(EmptySync(lambda *_: None))).value == "awaited"
    assert (await evaluate(EmptyAsync(lambda *_: None))).error_code is ErrorCode.GENERAL


async def test_the_context_is_official_plain_and_the_providers_own():
    provider = Official()
    attributes = {"cart": {"items": (Decimal("1.5"),)}, "since": datetime(2024, 1, 2, tzinfo=UTC)}
    context = EvaluationContext(42, attributes)
    await evaluate(provider, context)
    await evaluate(provider)
    seen, empty = provider.contexts
    assert seen == OfficialContext(
        "42", {"cart": {"items": [1.5]}, "since": "2024-01-02T00:00:00Z"}
    )
    assert type(seen.attributes) is type(seen.attributes["cart"]) is dict
    seen.attributes["cart"]["items"].clear()
    assert context.attributes["cart"]["items"] == (1.5,)
    assert empty == OfficialContext()


@pytest.mark.parametrize("code", list(ErrorCode))
@pytest.mark.parametrize("how", ["raised", "returned"])
async def test_every_error_keeps_its_code_and_message(code, how):
    official = official_errors.ErrorCode(code.value)
    answers = {
        "raised": raising(official_errors.ErrorCode.to_exception(official, "why")),
        "returned": lambda *_: FlagResolutionDetails(
            "x", official, "why", OfficialReason.DEFAULT, "control"
        ),
    }
    details = await evaluate(Official(answers[how]))
    assert details.error_code is code
    assert (details.value, details.reason, details.variant) == ("default", Reason.ERROR, None)
    assert details.error_message == "why"


async def test_any_other_exception_is_a_general_error():
    details = await evaluate(Official(raising(KeyError("variant"))))
    assert (details.value, details.error_code) == ("default", ErrorCode.GENERAL)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"reason": "FALLTHROUGH", "variant": 0}, ("FALLTHROUGH", "0", {})),
        ({"reason": "SPLIT", "flag_metadata": None}, (Reason.SPLIT, None, {})),
        ({"flag_metadata": {"config": None, "id": 3}}, (None, None, {"id": 3})),
    ],
)
async def test_loose_results_are_tidied(given, expected):
    details = await evaluate(Official(lambda *_: FlagResolutionDetails("B", **given)))
    assert (details.reason, details.variant, details.flag_metadata) == expected
    assert (details.value, details.error_code) == ("B", None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"provider": Official}, r"write Official\(...\)"),
        ({"provider": "flagd"}, "a str is not a provider"),
        ({"provider": Provider()}, "needs no bridge"),
        ({"provider": Official(), "inline": "no"}, "inline must be True or False"),
    ],
)
def test_a_mistake_raises_when_wrapping(arguments, message):
    with pytest.raises(TypeError, match=message):
        BridgedProvider(**arguments)
