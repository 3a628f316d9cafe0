"""What every provider must do, as checks that need no test framework."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from contextvars import Context
from copy import deepcopy
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeAlias, TypeVar
from uuid import uuid4

import anyio

from aioopenfeature._concurrency.loop import Loop
from aioopenfeature._concurrency.threads import ThreadPool, awaitable
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.faults import is_fault_of
from aioopenfeature._contracts.provider import Provider, overrides
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.operations import Operations
from aioopenfeature._model.flags import FlagEvaluationDetails, Reason
from aioopenfeature._model.log import logger
from aioopenfeature._model.status import ProviderStatus
from aioopenfeature._model.structure import ContextLike, EvaluationContext, check_context
from aioopenfeature.errors import ErrorCode
from aioopenfeature.providers import (
    FileProvider,
    GoFeatureFlagProvider,
    InMemoryProvider,
    MultiProvider,
    OFREPProvider,
)
from aioopenfeature.testing._blocking import blocking_calls
from aioopenfeature.testing._checks import (
    AWKWARD,
    PATIENCE,
    Check,
    Fault,
    during,
    read_all,
    require,
    run_checks,
    show,
    typed,
)

T = TypeVar("T")
Tracked: TypeAlias = Iterable[tuple[str, str]]

_CALLERS = 25
#: How an evaluation may fail when its context is poor or strange.
_CONTEXT_ERRORS = (None, ErrorCode.TARGETING_KEY_MISSING, ErrorCode.INVALID_CONTEXT)
#: The `resolve_all` of these is checked only on request: it may need a bulk endpoint, which a
#: test's server need not have.
_BUILT_IN = (
    Provider,
    FileProvider,
    GoFeatureFlagProvider,
    InMemoryProvider,
    MultiProvider,
    OFREPProvider,
)
_NO_SUCH_FLAG = "no-such-flag"


async def check_provider(
    provider: object,
    flags: Mapping[str, Any],
    *,
    context: ContextLike | None = None,
    read: Callable[[], Tracked | Awaitable[Tracked]] | None = None,
    outage: Fault | None = None,
    reports_missing: bool = True,
    only: Iterable[str] | None = None,
) -> None:
    """Evaluate and track through `provider`, and raise `AssertionError` unless it behaves.

    Args:
        provider: A provider that is not in use. It is initialised and shut down several times.
        flags: Some flags that it serves, each with the value that `context` must get.
        context: Whom the flags are evaluated for. The default has only a targeting key.
        read: Gives the name and targeting key of each event that the provider has tracked.
            Without it the check `tracking` sees only that no event fails.
        outage: Gives a context manager, sync or async, inside which the provider's backend fails.
            Without it the checks `outage` and `outage_at_start` are left out.
        reports_missing: False for a provider that cannot tell that a flag does not exist.
        only: The checks to run, of `values`, `unknown_flag`, `wrong_type`, `awkward_context`,
            `concurrency`, `cancellation`, `reopening`, `new_loop`, `no_blocking`, `sync_client`,
            `tracking`, `outage`, `outage_at_start` and `resolve_all`. Unless it is named, the last
            runs only if the provider defines that method itself.
    """
    if not isinstance(flags, Mapping) or not flags:
        raise ValueError("flags must give the value of at least one flag that the provider serves")
    user = EvaluationContext("user-1") if context is None else check_context(context)
    subject = _Subject(provider, deepcopy(dict(flags)), user, reports_missing)
    if read is not None and not subject.api.stats():
        raise ValueError("read was given, but the provider has neither track nor track_batch")
    checks: dict[str, Check] = {
        "values": subject.values,
        "unknown_flag": subject.unknown_flag,
        "wrong_type": subject.wrong_type,
        "awkward_context": subject.awkward_context,
        "concurrency": subject.concurrency,
        "cancellation": subject.cancellation,
        "reopening": subject.reopening,
        "new_loop": subject.new_loop,
        "no_blocking": subject.no_blocking,
        "sync_client": subject.sync_client,
        "tracking": lambda: subject.tracking(read),
    }
    if only is not None or subject.has_own_listing:
        checks["resolve_all"] = subject.resolve_all
    if outage is not None:
        checks["outage"] = lambda: subject.outage(outage)
        checks["outage_at_start"] = lambda: subject.outage_at_start(outage)
    await run_checks(subject.label, checks, only)


def _other_than(key: str, value: Any) -> tuple[str, Any]:
    """Return a value's type of flag, and a default that cannot be taken for the value."""
    if isinstance(value, bool):
        return "boolean", not value
    if isinstance(value, str):
        return "string", f"not {value}"
    if isinstance(value, int | float):
        return "integer" if isinstance(value, int) else "float", -abs(value) * 2 - 1
    if isinstance(value, Mapping | list | tuple):
        return "object", {"not": value}
    raise TypeError(f"flag {key!r} must have a value that a flag can have, not {value!r}")


class _Complaints(logging.Handler):
    """Collects what the SDK logs about a provider's faults, which it otherwise survives."""

    def __init__(self, label: str) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self._label = label

    def emit(self, record: logging.LogRecord) -> None:
        if is_fault_of(self._label, record):
            self.messages.append(record.getMessage())


async def _without_a_loop(function: Callable[[], T]) -> T:
    """Call a function in another thread, where nothing shows that a loop is running."""
    # The caller's context variables would tell anyio of this loop, so the thread gets none.
    return await ThreadPool("provider-contract").run(lambda: Context().run(function))


class _Subject:
    """The provider under test, inside an instance. Each public method is one check."""

    def __init__(
        self, provider: object, flags: dict[str, Any], user: EvaluationContext, misses: bool
    ) -> None:
        self._calls = {key: _other_than(key, value) for key, value in flags.items()}
        self._flags, self._user, self._reports_missing = flags, user, misses
        self.api = OpenFeature(
            provider,
            delivery=Delivery(retry_for=PATIENCE / 6),
            startup_timeout=PATIENCE / 2,
            shutdown_timeout=PATIENCE / 4,
        )
        self._client = self.api.get_client()
        self._provider = provider
        self._sync_client = self.api.get_sync_client()
        self._operations = Operations(self.api)
        self._bound = self._operations.provider(None)
        self.label = self._bound.label
        self.has_own_listing = all(
            overrides(self._bound.provider, base, "resolve_all") for base in _BUILT_IN
        )

    async def _start(self) -> None:
        try:
            await self.api.start()
        except Exception as error:
            raise AssertionError(f"it fails the start with {error!r}") from error

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[None]:
        complaints = _Complaints(self.label)
        logger.addHandler(complaints)
        try:
            await self._start()
            status, error = self._client.get_provider_status(), self._bound.error()
            require(status is ProviderStatus.READY, f"it starts as {status}: {error!r}")
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await self.api.stop()
            logger.removeHandler(complaints)
        require(not complaints.messages, "; ".join(complaints.messages))

    async def _ask(
        self, key: str, kind: str, default: Any, context: EvaluationContext | None = None
    ) -> FlagEvaluationDetails[Any]:
        evaluate = getattr(self._client, f"get_{kind}_details")
        with anyio.move_on_after(PATIENCE):
            details: FlagEvaluationDetails[Any] = await evaluate(
                key, default, self._user if context is None else context
            )
            return details
        raise AssertionError(f"the evaluation of {key!r} did not end")

    async def _details(self, key: str) -> FlagEvaluationDetails[Any]:
        return await self._ask(key, *self._calls[key])

    def _fault_in(self, details: FlagEvaluationDetails[Any]) -> str | None:
        key, wanted = details.flag_key, self._flags[details.flag_key]
        if details.error_code:
            return f"{key!r} gives {details.error_code}: {details.error_message}"
        if typed(details.value) != typed(wanted):
            return f"{key!r} is {show(details.value)}, not {show(wanted)}"
        return None

    async def _verify(self) -> list[FlagEvaluationDetails[Any]]:
        answers = [await self._details(key) for key in self._flags]
        for fault in filter(None, map(self._fault_in, answers)):
            raise AssertionError(fault)
        return answers

    async def values(self) -> None:
        name = self.api.get_provider_metadata().name
        require(isinstance(name, str) and name.strip(), f"its name is {name!r}")
        async with self._running():
            first = await self._verify()
            for details in first:
                require(details.reason != Reason.ERROR, "the reason ERROR has no error code")
                if type(details.value) in (dict, list):
                    details.value.clear()  # As a caller might.
            for before in first:
                again, key = await self._details(before.flag_key), before.flag_key
                require(not self._fault_in(again), f"asked again, {self._fault_in(again)}")
                variants = f"{before.variant!r} and then {again.variant!r}"
                require(before.variant == again.variant, f"{key!r} has the variant {variants}")

    async def unknown_flag(self) -> None:
        allowed = {ErrorCode.FLAG_NOT_FOUND} if self._reports_missing else {None, *ErrorCode}
        async with self._running():
            near_misses = [f"{key}{end}" for key in self._flags for end in ("?", "#", "/")]
            for key in (_NO_SUCH_FLAG, *AWKWARD, *near_misses):
                if key in self._flags:
                    continue
                kind, default = self._calls.get(key[:-1]) or next(iter(self._calls.values()))
                details = await self._ask(key, kind, default)
                require(
                    details.error_code in allowed and typed(details.value) == typed(default),
                    f"the unknown flag {key!r} gives {details.error_code or show(details.value)}, "
                    "not the default with FLAG_NOT_FOUND",
                )
            await self._verify()

    async def wrong_type(self) -> None:
        async with self._running():
            for key, (kind, _) in self._calls.items():
                wrong = ("string", "default") if kind == "boolean" else ("boolean", False)
                details = await self._ask(key, *wrong)
                require(
                    details.error_code == ErrorCode.TYPE_MISMATCH,
                    f"the {kind} flag {key!r}, asked for as a {wrong[0]}, gives "
                    f"{details.error_code or show(details.value)}, not TYPE_MISMATCH",
                )

    async def awkward_context(self) -> None:
        fields = {"when": datetime.now(UTC), "none": None, "nested": {"list": [1, {"a": 2.5}]}}
        contexts = [EvaluationContext(), EvaluationContext("user-2", fields)]
        contexts += (EvaluationContext(text, {text: text}) for text in AWKWARD)
        async with self._running():
            for context in contexts:
                for key, call in self._calls.items():
                    details = await self._ask(key, *call, context)
                    require(
                        details.error_code in _CONTEXT_ERRORS,
                        f"{key!r} gives {details.error_code} ({details.error_message}) "
                        f"for {context!r}",
                    )
            await self._verify()

    async def concurrency(self) -> None:
        answers: list[FlagEvaluationDetails[Any]] = []

        async def ask(key: str, stranger: EvaluationContext | None) -> None:
            details = await self._ask(key, *self._calls[key], stranger)
            if stranger is None:
                answers.append(details)

        async with self._running():
            try:
                async with anyio.create_task_group() as group:
                    for number in range(_CALLERS):
                        for key in self._flags:
                            group.start_soon(ask, key, None)
                            group.start_soon(ask, key, EvaluationContext(f"stranger-{number}"))
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
        for fault in filter(None, map(self._fault_in, answers)):
            raise AssertionError(f"among other calls, {fault}")

    async def cancellation(self) -> None:
        async with self._running():
            for key, (kind, default) in self._calls.items():
                with anyio.CancelScope() as scope:
                    scope.cancel()
                    evaluate = getattr(self._client, f"get_{kind}_details")
                    # A provider that never waits cannot be cancelled, and may answer.
                    details = await evaluate(key, default, self._user)
                    require(not self._fault_in(details), "it swallows a caller's cancellation")
            await self._verify()

    async def reopening(self) -> None:
        for _ in range(3):
            async with self._running():
                await self._verify()
        try:
            await awaitable(self._bound.provider.shutdown, ThreadPool("provider-contract"))()
        except Exception as error:
            raise AssertionError(f"a second shutdown() raises {error!r}") from error

    async def new_loop(self) -> None:
        async def once() -> None:
            async with self._running():
                await self._verify()

        await once()
        await _without_a_loop(partial(anyio.run, once, backend=Loop().backend))

    async def no_blocking(self) -> None:
        with blocking_calls(self._provider) as found:
            async with self._running():
                await self._verify()
                await self._client.track("contract-check", self._user)
        require(not found, f"it blocks the event loop with {', '.join(sorted(found))}")

    async def sync_client(self) -> None:
        async with self._running():
            for key in self._flags:
                details = await self._ask_from_a_thread(key, self._calls[key], self._user)
                self._require_of_sync_call(self._fault_in(details))
            # A cache may wait only for what it has not seen, so the sync client asks these first.
            calls = {**self._calls, _NO_SUCH_FLAG: next(iter(self._calls.values()))}
            for key, call in calls.items():
                stranger = EvaluationContext(f"stranger-{uuid4().hex}", self._user.attributes)
                in_thread = await self._ask_from_a_thread(key, call, stranger)
                on_loop = await self._ask(key, *call, stranger)
                if in_thread.error_code and in_thread.error_code != on_loop.error_code:
                    self._require_of_sync_call(
                        f"{key!r} gives {in_thread.error_code}: {in_thread.error_message}"
                    )

    async def _ask_from_a_thread(
        self, key: str, call: tuple[str, Any], context: EvaluationContext
    ) -> FlagEvaluationDetails[Any]:
        kind, default = call
        evaluate = getattr(self._sync_client, f"get_{kind}_details")
        with anyio.move_on_after(PATIENCE):
            details: FlagEvaluationDetails[Any] = await _without_a_loop(
                partial(evaluate, key, default, context)
            )
            return details
        raise AssertionError(f"the sync evaluation of {key!r} did not end")

    def _require_of_sync_call(self, fault: str | None) -> None:
        if fault is None:
            return
        if self._bound.provider.answers_from_memory:
            advice = "answers_from_memory = True promises that it never waits, in any thread"
        else:
            advice = "if it needs its loop or that loop's thread, set answers_from_memory = False"
        raise AssertionError(f"in a sync caller's thread, {fault} ({advice})")

    async def tracking(self, read: Callable[[], Tracked | Awaitable[Tracked]] | None) -> None:
        name = f"contract-check-{uuid4().hex[:8]}"
        sent = Counter((name, f"user-{number // 2}") for number in range(2 * _CALLERS))
        before = self.api.stats().get("provider")
        async with self._running():
            for number, (_, user) in enumerate(sent.elements()):  # Twins: both must survive.
                details = {"value": number // 2, "text": AWKWARD[number // 2 % len(AWKWARD)]}
                await self._client.track(name, EvaluationContext(user), details)
        if before is not None:
            stats = self.api.stats()["provider"]
            lost = stats.submitted - stats.delivered - (before.submitted - before.delivered)
            require(not lost, f"{lost} events were not delivered: {stats.last_error}")
        if read is not None:
            got = Counter((event, user) for event, user in await read_all(read) if event == name)
            require(not sent - got, f"{(sent - got).total()} tracked events are missing")
            require(not got - sent, f"{(got - sent).total()} events are repeated or misattributed")

    async def resolve_all(self) -> None:
        async with self._running():
            singly = await self._verify()
            on_loop = partial(self._client.get_all_details, self._user)
            in_thread = partial(
                _without_a_loop, partial(self._sync_client.get_all_details, self._user)
            )
            for list_all in (on_loop, in_thread):
                listed: Mapping[str, FlagEvaluationDetails[Any]] = {}
                with anyio.move_on_after(PATIENCE):
                    listed = await list_all()
                for one in singly:
                    key = one.flag_key
                    require(key in listed, f"{key!r} is not among {show(list(listed))}")
                    fault = self._fault_in(listed[key])
                    require(not fault, f"in the list, {fault}")
                    here, alone = (listed[key].variant, listed[key].split), (one.variant, one.split)
                    require(here == alone, f"{key!r} has the variant and split {here}, not {alone}")
                    if type(listed[key].value) in (dict, list):
                        listed[key].value.clear()  # As a caller might.

    async def outage(self, outage: Fault) -> None:
        async with self._running():
            await self._verify()
            async with during(outage):
                await self._never_wrong()
            await self._recovers()

    async def outage_at_start(self, outage: Fault) -> None:
        self._operations.set_startup_timeout(1.0)  # `initialize` may rightly wait for the backend.
        try:
            async with during(outage):
                await self._start()
                await self._never_wrong()
            await self._recovers()
        finally:
            self._operations.set_startup_timeout(PATIENCE / 2)
            with anyio.CancelScope(shield=True):
                await self.api.stop()

    async def _never_wrong(self) -> None:
        """A default that passes for an answer would put the user in the wrong arm."""
        for key in [*self._flags] * 4:
            details = await self._details(key)
            fault = not details.error_code and self._fault_in(details)
            require(not fault, f"in an outage {fault}, with no error code")
        status = self._client.get_provider_status()
        require(status is not ProviderStatus.FATAL, "an outage makes it FATAL")

    async def _recovers(self) -> None:
        fault = None
        with anyio.move_on_after(PATIENCE):
            while fault := await self._what_is_wrong():  # noqa: ASYNC110 (no event says so)
                await anyio.sleep(0.05)
            return
        raise AssertionError(f"it does not recover after the outage: {fault}")

    async def _what_is_wrong(self) -> str | None:
        faults = [self._fault_in(await self._details(key)) for key in self._flags]
        if (status := self._client.get_provider_status()) is not ProviderStatus.READY:
            faults.append(f"its status is {status}")
        return next(filter(None, faults), None)
