import threading

import anyio
import pytest

from aioopenfeature import (
    ErrorCode,
    EvaluationContext,
    FlagEvaluationOptions,
    FlagResolutionDetails,
    Hook,
    OpenFeature,
    Provider,
    ProviderEvent,
    ProviderStatus,
    Reason,
    Split,
)
from aioopenfeature.errors import ParseError, ProviderFatalError
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider, MultiProvider
from tests.support.loops import anyio_backend  # noqa: F401
from tests.support.sinks import USER, Flags, Slow, Store, Tracker, counts, track

pytestmark = pytest.mark.anyio


def serving(**values):
    return InMemoryProvider({key: InMemoryFlag(v, {v: v}) for key, v in values.items()})


class Broken(Flags):
    async def resolve(self, *_):
        raise ParseError("garbled")


async def evaluate(providers, *strategy, flag="flag", **options):
    async with OpenFeature(MultiProvider(providers, *strategy, **options)) as api:
        return await api.get_client().get_string_details(flag, "default", USER)


async def test_first_match_skips_only_providers_that_lack_the_flag():
    assert (await evaluate([serving(), serving(flag="b"), Broken()])).variant == "b"
    details = await evaluate([serving(), Broken(), serving(flag="c")])
    assert (details.value, details.error_code) == ("default", ErrorCode.PARSE_ERROR)
    assert details.error_message == "In-Memory Provider_1: Flag 'flag' not found; Broken: garbled"
    assert (await evaluate([serving(), serving()])).error_code is ErrorCode.FLAG_NOT_FOUND


async def test_first_match_can_be_told_what_counts_as_a_miss():
    providers = {"vendor": serving(flag="control"), "ours": serving(flag="b")}
    assert (await evaluate(providers)).value == "control"

    def is_miss(name, details):
        return name == "vendor" and details.value == "control"

    assert (await evaluate(providers, is_miss=is_miss)).value == "b"


async def test_first_successful_goes_past_errors_and_past_a_child_that_could_not_start():
    down = Slow(*[ConnectionError()] * 100, ready=True)
    assert (await evaluate([down, Broken(), serving(flag="c")], "first-successful")).value == "c"
    details = await evaluate([serving(), Broken()], "first_successful")
    assert details.error_code is ErrorCode.PARSE_ERROR


async def test_children_stay_open_for_an_evaluation_that_a_swap_interrupts():
    class Late(Flags):
        async def resolve(self, *_):
            await self.receive([])
            raise ParseError("garbled")

    async def ask():
        answers.append(await api.get_client().get_boolean_details("flag", False, USER))

    answers, first, second = [], Late(stalled=True), Flags()
    multi = MultiProvider([first, second], "first-successful")
    async with OpenFeature(multi, shutdown_timeout=60) as api:
        async with anyio.create_task_group() as group:
            group.start_soon(ask)
            await first.until(lambda: first.calls)
            await api.set_provider(Flags())
            first.release()
        await second.until(lambda: second.log)
    assert [(one.variant, one.error_code) for one in answers] == [("on", None)]
    assert first.log == second.log == ["shutdown"]


async def test_comparison_uses_the_fallback_on_a_mismatch_and_says_so():
    seen = []

    async def note(answers):
        seen.append({name: details.value for name, details in answers.items()})
        raise OSError

    providers = {"new": serving(flag="a", same="s"), "old": serving(flag="b", same="s", own="o")}
    options = {"fallback": providers["old"], "on_mismatch": note}
    assert (await evaluate(providers, "comparison", flag="same", **options)).value == "s"
    assert (await evaluate(providers, "comparison", **options)).value == "b"
    assert (await evaluate(providers, "comparison")).value == "a"
    assert (await evaluate(providers, "comparison", flag="own")).error_code == "FLAG_NOT_FOUND"
    assert seen == [{"new": "a", "old": "b"}]


async def test_comparison_asks_its_children_side_by_side():
    both = Flags()

    class Meeting(Flags):
        async def resolve(self, *arguments):
            both.note("here")
            await both.until(lambda: len(both.log) == 2)
            return await super().resolve(*arguments)

    async with OpenFeature(MultiProvider([Meeting(), Meeting()], "comparison")) as api:
        assert await api.get_client().get_boolean_value("flag", False)


async def test_a_custom_strategy_chooses():
    async def last(children):
        assert [(c.flag_key, c.status, c.evaluation_context) for c in children] == [
            ("flag", ProviderStatus.READY, USER)
        ] * 2
        return await children[-1].evaluate()

    assert (await evaluate([serving(flag="a"), serving(flag="b")], last)).value == "b"


async def test_a_childs_hooks_run_for_that_child_alone():
    stages = []

    class Tagging(Hook):
        def before(self, hook_context, hints):
            return EvaluationContext(None, {hook_context.provider_metadata.name: hints["hint"]})

        def finally_after(self, hook_context, details, hints):
            stages.append((hook_context.client_metadata.domain, details.error_code))

    class First(Flags):
        def get_provider_hooks(self):
            return [Tagging()]

    class Second(First):
        pass

    first, second = First(), Second()
    async with OpenFeature(MultiProvider([first, second], "comparison")) as api:
        options = FlagEvaluationOptions(hook_hints={"hint": 1})
        await api.get_client("shop").get_boolean_value("flag", False, None, options)
    assert (first.context.attributes, second.context.attributes) == ({"First": 1}, {"Second": 1})
    assert stages == [("shop", None)] * 2


async def test_there_is_one_status_and_an_event_only_when_it_changes():
    one, two, events = Slow(ready=True), serving(), []
    async with OpenFeature(MultiProvider([one, two])) as api:
        done = anyio.Event()
        for event in ProviderEvent:
            api.add_handler(event, lambda d, e=event: events.append((e[9:], d.message)))
        api.add_handler(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, lambda _: done.set())
        one.emit(ProviderEvent.PROVIDER_STALE, message="one is old")
        two.emit(ProviderEvent.PROVIDER_STALE, message="two is old")
        two.emit(ProviderEvent.PROVIDER_ERROR, message="two is down")
        one.emit(ProviderEvent.PROVIDER_READY)
        assert api.get_client().get_provider_status() is ProviderStatus.ERROR
        two.emit(ProviderEvent.PROVIDER_READY, message="two is back")
        two.update_flags({})
        await done.wait()
    assert events == [
        ("READY", None),
        ("STALE", "one is old"),
        ("ERROR", "two is down"),
        ("READY", "two is back"),
        ("CONFIGURATION_CHANGED", None),
    ]


async def test_track_reaches_every_child_that_tracks_and_a_slow_one_holds_up_no_other():
    slow, quick, nested = Tracker(stalled=True), Tracker(), Tracker()
    async with OpenFeature(MultiProvider([slow, serving(), quick, MultiProvider([nested])])) as api:
        await track(api, *range(200))
        await quick.until(lambda: len(quick.events) == 200)
        slow.release()
    assert [len(child.events) for child in (slow, quick, nested)] == [200] * 3
    assert [child.log for child in (slow, quick, nested)] == [["shutdown"]] * 3
    assert counts(api, "provider") == (600, 0, 0, 0)


async def test_children_start_side_by_side_and_again_after_a_stop():
    one, two = Slow(), Slow()
    api = OpenFeature(MultiProvider([one, two]))
    async with anyio.create_task_group() as group:
        group.start_soon(api.start)
        await two.until(lambda: two.log)
        one.become_ready()
        two.become_ready()
    await api.stop()
    async with api:
        assert api.get_client().get_provider_status() is ProviderStatus.READY
    assert one.log == two.log == ["initialize", "shutdown"] * 2


async def test_a_fatal_child_fails_the_start():
    with pytest.raises(ProviderFatalError, match="bad key"):
        await evaluate([serving(), Slow(ProviderFatalError("bad key"), ready=True)])


async def test_it_cannot_be_initialised_outside_an_instance():
    with pytest.raises(ProviderFatalError, match="bind it directly"):
        await MultiProvider([serving()]).initialize(USER)


@pytest.mark.parametrize(
    ("providers", "options", "cause"),
    [
        ([], {}, "at least one"),
        (Flags(), {}, "must be a list"),
        ([Flags], {}, "not the class Flags"),
        ([Flags()] * 2, {}, "twice"),
        ([Flags()], {"strategy": "best"}, "first-match"),
        ([Flags()], {"fallback": "Flags"}, "fallback has no meaning for first-match"),
        ([Flags()], {"is_miss": True}, "must be a function"),
        ([Flags()], {"strategy": "comparison", "fallback": "other"}, "fallback must be one of"),
    ],
)
def test_set_up_mistakes_name_their_cause(providers, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        MultiProvider(providers, **options)


async def test_a_provider_that_moves_into_and_out_of_one_has_a_single_life(caplog):
    old, new = Slow(ready=True), Slow(ready=True)
    async with OpenFeature(old) as api:
        for provider in (MultiProvider([old, new]), MultiProvider([new, old]), new):
            await api.set_provider(provider)
            assert await api.get_client().get_boolean_value("flag", False)
            assert new.log == ["initialize"]
        await old.until(lambda: len(old.log) == 2)
    assert old.log == new.log == ["initialize", "shutdown"]
    assert caplog.records == []


async def test_first_successful_goes_past_a_child_that_never_starts():
    provider = MultiProvider([Slow(), Flags()], "first-successful")
    async with OpenFeature(provider, startup_timeout=0.01) as api:
        assert await api.get_client().get_boolean_value("flag", False)
        assert api.get_client().get_provider_status() is ProviderStatus.NOT_READY


SPLIT = Split({"a": 1, "b": 3}, "team-7")


class Vendor(Provider):
    """Cannot list its flags. It places users by chance, and a flag that is None is off."""

    def __init__(self, **values):
        self.values, self.asked, self.hooked = values, [], []

    def get_provider_hooks(self):
        hook = Hook()
        hook.before = lambda about, hints: self.hooked.append(about.flag_key)
        return [hook]

    async def resolve(self, flag_key, default_value, evaluation_context, flag_type):
        assert default_value is not None
        self.asked.append(flag_key)
        return self.answer(flag_key, default_value)

    def answer(self, key, default):
        if key not in self.values:
            return FlagResolutionDetails(default, "FLAG_NOT_FOUND", "unknown")
        if (value := self.values[key]) is None:
            return FlagResolutionDetails(default, reason=Reason.DISABLED)
        if value == "garbled":
            return FlagResolutionDetails(default, ErrorCode.PARSE_ERROR, "garbled")
        return FlagResolutionDetails(value, reason=Reason.SPLIT, variant="b", split=SPLIT)


class Lists(Vendor):
    async def resolve_all(self, evaluation_context):
        await anyio.lowlevel.checkpoint()
        return {key: self.answer(key, None) for key in self.values}


class Unreachable(Vendor):
    async def resolve_all(self, evaluation_context):
        raise ConnectionError("no route")


async def last_that_knows(children):
    answers = [await child.evaluate() for child in reversed(children)]
    return next((one for one in answers if not one.error_code), answers[0])


async def listed(providers, *strategy, **options):
    async with OpenFeature(MultiProvider(providers, *strategy, **options)) as api:
        answers = await api.get_client().get_all_details(USER)
    return {key: one.error_code or one.value for key, one in answers.items()}


@pytest.mark.parametrize(
    "strategy", ["first-match", "first-successful", "comparison", last_that_knows]
)
@pytest.mark.parametrize("shape", ["flat", "nested", "nested alone"])
@pytest.mark.parametrize("kind", [Lists, Vendor])
async def test_a_listing_agrees_with_each_evaluation_and_records_nothing(strategy, shape, kind):
    vendor = kind(same="s", differs="v", second="v", bad="garbled", off=None)
    first = serving(same="s", differs="f", own="f")
    last = Lists(same="s", differs="l", second="l", bad="l", off="l", late="l")
    children = {
        "flat": lambda: [vendor, first, last],
        "nested": lambda: [MultiProvider([vendor, first]), last],
        "nested alone": lambda: [MultiProvider([vendor]), first, last],
    }[shape]()
    store = Store()
    async with OpenFeature(MultiProvider(children, strategy), exporters=[store]) as api:
        client = api.get_client()
        answers = await client.get_all_details(USER)
        assert (vendor.hooked, last.hooked, last.asked, counts(api)) == ([], [], [], (0, 0, 0, 0))
        assert answers.keys() == {"same", "differs", "second", "bad", "off", "own", "late"}
        for key, answer in answers.items():
            alone = await client.get_string_details(key, "default", USER)
            assert alone.value == ("default" if answer.value is None else answer.value)
            for field in ("variant", "reason", "error_code", "split"):
                assert getattr(answer, field) == getattr(alone, field)
        assert vendor.hooked
        if strategy is not last_that_knows:
            assert answers["same"].split == SPLIT


async def test_the_split_of_the_child_that_decides_reaches_the_exposure():
    children, store = {"ours": serving(flag="a"), "vendor": Lists(flag="b")}, Store()
    inner = MultiProvider(children, "comparison", fallback="vendor")
    async with OpenFeature(MultiProvider([serving(fixed="x"), inner]), exporters=[store]) as api:
        client = api.get_client()
        await client.get_string_value("flag", "", USER)
        await client.get_string_value("fixed", "", USER)
        client.record_exposure((await client.get_all_details())["flag"], {"targetingKey": "bo"})
    assert [event.split for event in store.events] == [SPLIT, None, SPLIT]


async def test_a_child_that_cannot_list_is_asked_in_whichever_type_fits(caplog):
    assert await listed([Vendor(a=1.5, b=True, hidden=1), Lists(a=1, b=None)]) == {
        "a": 1.5,
        "b": True,
    }
    assert await listed([Vendor(a=1), Vendor()]) == {}
    assert "cannot list its flags" in caplog.text


async def test_a_child_whose_listing_fails_is_not_asked_for_each_flag(caplog):
    down = Unreachable(b="stale")
    assert await listed([serving(a="a"), down, serving(b="b")]) == {"a": "a", "b": "GENERAL"}
    assert await listed([down, serving(b="b")], "first-successful") == {"b": "b"}
    assert await listed([Vendor(), down]) == {}
    assert (down.asked, "no route" in caplog.text) == ([], True)


async def test_a_flag_for_which_the_users_function_raises_fails_alone():
    def is_miss(name, details):
        return {"control": True, "b": False}[details.value]

    children = [serving(flag="control", odd="x"), serving(flag="b")]
    assert await listed(children, is_miss=is_miss) == {"flag": "b", "odd": "GENERAL"}


@pytest.mark.parametrize("strategy", ["first-match", "comparison", last_that_knows])
@pytest.mark.parametrize("make", [serving, Lists, Vendor])
def test_the_sync_client_lists_them_too(strategy, make):
    children = [MultiProvider([make(a="x"), serving()]), serving(a="x")]
    with OpenFeature(MultiProvider(children, strategy)) as api:
        client = api.get_sync_client()
        [answer] = client.get_all_details(USER).values()
        alone = client.get_string_details("a", "", USER)
    assert (answer, answer.value, answer.split) == (alone, "x", alone.split)
    assert (answer.split == SPLIT) == (make is not serving and strategy is not last_that_knows)


@pytest.mark.parametrize("is_async", [False, True])
def test_sync_code_compares_in_its_own_thread_unless_on_mismatch_is_async(is_async):
    threads = []

    def note(answers):
        threads.append(threading.get_ident())

    async def note_later(answers):
        await anyio.lowlevel.checkpoint()
        note(answers)

    class Instant(Vendor):
        get_provider_hooks = Provider.get_provider_hooks

        async def resolve_all(self, evaluation_context):
            return {"flag": self.answer("flag", None)}

    children = [Instant(flag="a"), Instant(flag="b")]
    provider = MultiProvider(children, "comparison", on_mismatch=note_later if is_async else note)
    with OpenFeature(provider) as api:
        client = api.get_sync_client()
        assert client.get_string_value("flag", "") == client.get_all_details()["flag"].value == "a"
    assert [thread != threading.get_ident() for thread in threads] == [is_async] * 2
