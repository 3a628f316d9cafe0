"""Section 4: hooks, each as a `def` and as an `async def`."""

from datetime import UTC, datetime

import pytest

from aioopenfeature import EvaluationContext, FlagEvaluationOptions, FlagType, Hook
from aioopenfeature.errors import FlagNotFoundError
from tests.spec.support import STAGES, AsyncSpy, Collector, Living, Spy, Stub

pytestmark = pytest.mark.anyio


@pytest.mark.spec("1.1.4", "1.2.1", "1.5.1", "2.3.1", "4.4.1", "4.4.2", "4.3.8", "4.3.9.1")
@pytest.mark.parametrize(("answer", "middle"), [(True, "after"), (OSError(), "error")])
async def test_hooks_run_as_a_stack(api, client, spy, answer, middle):
    log = []
    await api.set_provider(Stub(answer, hooks=[spy("p1", log), spy("p2", log)]))
    client.add_hooks([spy("c1", log)])
    api.add_hooks([spy("a1", log)])
    client.add_hooks([spy("c2", log)])
    api.add_hooks([spy("a2", log)])
    options = FlagEvaluationOptions([spy("i1", log), spy("i2", log)])
    await client.get_boolean_value("flag", False, None, options)
    order = ["a1", "a2", "c1", "c2", "i1", "i2", "p1", "p2"]
    assert log == [
        *(f"{name}.before" for name in order),
        *(f"{name}.{stage}" for stage in (middle, "finally_after") for name in reversed(order)),
    ]
    log.clear()
    await api.get_client().get_boolean_value("flag", False)
    assert {entry[:2] for entry in log} == {"a1", "a2", "p1", "p2"}


async def test_the_apis_hooks_can_be_listed_and_cleared(api, client):
    api.add_hooks([hook := Spy()])
    assert api.get_hooks() == [hook]
    api.clear_hooks()
    await client.get_boolean_value("flag", False)
    assert (api.get_hooks(), hook.log) == ([], [])


@pytest.mark.spec("2.3.1")
async def test_a_provider_may_make_its_hooks_in_initialize(api, client):
    class Late(Living):
        async def initialize(self, evaluation_context, domain=None):
            self.hooks = [Spy()]

    await api.set_provider(provider := Late())
    await client.get_boolean_value("flag", False)
    assert provider.hooks[0].log == ["spy.before", "spy.after", "spy.finally_after"]


@pytest.mark.spec("4.1.1", "4.1.2", "4.1.3", "4.2.2.2", "4.2.2.3")
async def test_the_hook_context_describes_the_evaluation_and_is_immutable(api):
    await api.set_provider(Stub(7, "mine"))
    api.add_hooks([hook := Spy()])
    await api.get_client("shop").get_integer_value("flag", 3, EvaluationContext("u"))
    about = hook.seen["before"][0]
    assert (about.flag_key, about.flag_type, about.default_value) == ("flag", FlagType.INTEGER, 3)
    assert (about.evaluation_context, about.hook_data) == (EvaluationContext("u"), {})
    assert (about.client_metadata.domain, about.provider_metadata.name) == ("shop", "mine")
    for owner, names in [
        (about, ["flag_key", "flag_type", "default_value", "client_metadata", "provider_metadata"]),
        (about.client_metadata, ["domain"]),
        (about.provider_metadata, ["name"]),
    ]:
        for name in names:
            with pytest.raises(AttributeError):
                setattr(owner, name, None)


@pytest.mark.spec("4.1.4.1", "4.3.2.1")
async def test_only_before_can_change_the_context(api, client):
    class Meddler(Hook):
        def before(self, hook_context, hints):
            assert provider.contexts == []
            return {"before": True}

        def after(self, hook_context, details, hints):
            with pytest.raises(TypeError):
                hook_context.evaluation_context.attributes["after"] = True
            with pytest.raises(AttributeError):
                hook_context.evaluation_context = EvaluationContext("other")
            return {"after": True}

    await api.set_provider(provider := Stub())
    api.add_hooks([last := Spy(), Meddler()])
    assert await client.get_boolean_value("flag", False) is True
    assert last.seen["finally_after"][0].evaluation_context.attributes == {"before": True}


@pytest.mark.spec("4.3.4", "4.3.5")
async def test_each_before_hook_sees_what_the_earlier_ones_added(api, client):
    hooks = [AsyncSpy(adds=EvaluationContext(None, {"a": 1})), Spy(adds={"b": 2})]
    hooks.append(Spy(adds=EvaluationContext("hooked", {"c": 3})))
    await api.add_exporter(exporter := Collector())
    await api.set_provider(provider := Stub(hooks=hooks[2:]))
    api.add_hooks(hooks[:2])
    await client.get_boolean_value("flag", False, EvaluationContext("u", {"call": 0}))
    await api.flush()
    seen = ["".join(hook.seen["before"][0].evaluation_context.attributes) for hook in hooks]
    assert seen == ["call", "calla", "callab"]
    whole = EvaluationContext("hooked", {"call": 0, "a": 1, "b": 2, "c": 3})
    assert provider.contexts == [exporter.events[0].context] == [whole]
    for hook in hooks:
        assert hook.seen["after"][0].evaluation_context == whole
        assert hook.seen["finally_after"][0].evaluation_context == whole


@pytest.mark.spec("4.1.5", "4.3.2", "4.6.1")
async def test_hook_data_belongs_to_one_hook_in_one_evaluation(api, client):
    found = []

    class Keeper(Hook):
        def before(self, hook_context, hints):
            found.append(dict(hook_context.hook_data))
            hook_context.hook_data["me"] = self
            return {"changes": "the context"}

        def after(self, hook_context, *_):
            found.append(hook_context.hook_data["me"] is self)
            raise RuntimeError

        def error(self, hook_context, *_):
            found.append(hook_context.hook_data["me"] is self)

        finally_after = error

    await api.set_provider(Stub())
    api.add_hooks([Keeper(), Keeper()])
    for _ in range(2):
        await client.get_boolean_value("flag", False)
    assert found == [{}, {}, *[True] * 5] * 2


@pytest.mark.spec("4.2.1", "4.2.2.1", "4.5.1", "4.5.2", "4.5.3")
async def test_every_stage_gets_the_hints_and_cannot_change_them(api, client, spy):
    hints = {"b": True, "s": "x", "n": 1.5, "d": datetime.now(UTC), "o": {"k": 1}}
    await api.set_provider(Stub(hooks=[hook := spy()]))
    api.add_hooks([spy(fails="after")])
    await client.get_boolean_value("flag", False, None, FlagEvaluationOptions(hook_hints=hints))
    for stage in STAGES:
        given = hook.seen[stage][-1]
        assert given == hints
        for mapping in (given, given["o"]):
            with pytest.raises(TypeError):
                mapping["k"] = 2
    await client.get_boolean_value("flag", False)
    assert hook.seen["before"][-1] == {}


@pytest.mark.spec("4.3.1")
async def test_a_hook_needs_one_stage_and_no_more(api, client):
    seen = []

    class OneStage:
        def finally_after(self, hook_context, details, hints):
            seen.append(details.flag_key)

    with pytest.raises(TypeError, match="hook"):
        api.add_hooks([object()])
    api.add_hooks([OneStage()])
    await client.get_boolean_value("flag", False)
    assert seen == ["flag"]


@pytest.mark.spec("4.3.6", "4.3.7", "4.3.8")
async def test_later_stages_get_the_details_or_the_exception(api, client, spy):
    await api.set_provider(provider := Stub())
    api.add_hooks([hook := spy()])
    details = await client.get_boolean_details("flag", False)
    assert hook.seen["after"][1] == hook.seen["finally_after"][1] == details
    assert "error" not in hook.seen
    provider.answer = FlagNotFoundError("gone")
    details = await client.get_boolean_details("flag", False)
    assert hook.seen["error"][1] is provider.answer
    assert hook.seen["finally_after"][1] == details


@pytest.mark.spec("4.3.7", "4.4.5", "4.4.6", "4.4.7")
@pytest.mark.parametrize(
    ("stage", "ran"),
    [("before", "a.before b.before"), ("after", "a.before b.before c.before c.after b.after")],
)
async def test_a_failing_before_or_after_fails_the_evaluation(api, client, spy, stage, ran):
    log = []
    await api.set_provider(provider := Stub())
    api.add_hooks([first := spy("a", log), spy("b", log, fails=stage), spy("c", log)])
    details = await client.get_boolean_details("flag", False)
    assert (details.value, details.variant, details.error_code) == (False, None, "GENERAL")
    assert log == ran.split() + [f"{name}.{last}" for last in STAGES[2:] for name in "cba"]
    assert str(first.seen["error"][1]) == "b broke"
    assert len(provider.contexts) == (stage == "after")


@pytest.mark.spec("4.4.3", "4.4.4")
@pytest.mark.parametrize(
    ("stage", "answer", "code"),
    [("error", FlagNotFoundError(), "FLAG_NOT_FOUND"), ("finally_after", True, None)],
)
async def test_a_failing_last_stage_changes_nothing(api, client, spy, stage, answer, code, caplog):
    log = []
    await api.set_provider(Stub(answer))
    api.add_hooks([spy("a", log), spy("b", log, fails=stage), spy("c", log)])
    details = await client.get_boolean_details("flag", False)
    assert (details.value, details.error_code) == (code is None, code)
    assert [entry[0] for entry in log if entry.endswith(stage)] == ["c", "b", "a"]
    assert log[-1] == "a.finally_after"
    assert f"{stage} failed" in caplog.text


async def test_hooks_run_while_the_provider_is_not_ready(api, client):
    with pytest.raises(OSError, match="down"):
        await api.set_provider(Living(failure=OSError("down")))
    api.add_hooks([hook := Spy()])
    await client.get_boolean_value("flag", False)
    assert hook.log == ["spy.before", "spy.error", "spy.finally_after"]
    assert hook.seen["error"][1].error_code == "PROVIDER_NOT_READY"


async def test_a_hook_runs_only_for_the_types_that_it_supports(api, client):
    class ForStrings(Spy):
        def supports_flag_value_type(self, flag_type):
            return flag_type is FlagType.STRING

    api.add_hooks([hook := ForStrings()])
    await client.get_boolean_value("flag", False)
    assert hook.log == []
    await client.get_string_value("flag", "")
    assert hook.log == ["spy.before", "spy.after", "spy.finally_after"]
