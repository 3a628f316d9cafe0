"""The state behind an instance and its clients, and its passage from loop to loop."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from enum import Enum, auto
from functools import partial
from math import inf
from time import monotonic
from typing import Any, TypeVar

from aioopenfeature._concurrency import durations
from aioopenfeature._concurrency.fork import notice_fork
from aioopenfeature._concurrency.loop import Loop, defer_ctrl_c_in, running
from aioopenfeature._concurrency.native import RLock, is_held_by_this_thread, thread_id
from aioopenfeature._concurrency.signal import Signal, never
from aioopenfeature._concurrency.states import checked_move
from aioopenfeature._concurrency.tasks import Helpers
from aioopenfeature._core.hooks import Stages
from aioopenfeature._core.hosting.background import (
    NoBackgroundLoop,
    background_tasks,
    is_background,
)
from aioopenfeature._core.hosting.call import poll_interval
from aioopenfeature._core.hosting.ending import Ending
from aioopenfeature._core.hosting.host import Host
from aioopenfeature._core.interceptor import Interceptor
from aioopenfeature._core.lifetime import winding_down
from aioopenfeature._core.lifetime.handlers import Handlers, Subscription
from aioopenfeature._core.lifetime.leftovers import (
    Leftovers,
    report_orphans,
    warn_if_instances_pile_up,
)
from aioopenfeature._core.registry import Registry
from aioopenfeature._core.rq_warning import warn_if_in_a_job
from aioopenfeature._core.runners.provider import ProviderRunner, Resolve
from aioopenfeature._core.transaction import ContextVarPropagator, Propagator
from aioopenfeature._delivery.intake.dispatcher import Dispatcher
from aioopenfeature._delivery.lane import Lane
from aioopenfeature._model.events import ids
from aioopenfeature._model.flags import FlagEvaluationDetails
from aioopenfeature._model.log import logger, value_warnings
from aioopenfeature._model.status import ProviderEvent, ProviderEventDetails
from aioopenfeature._model.structure import NO_CONTEXT

T = TypeVar("T")

_NOWHERE_TO_TRACK = "The provider does not track and there is no exporter: track() does nothing"


class InstanceState(Enum):
    #: No loop owns it. The next call starts it.
    IDLE = auto()
    RUNNING = auto()
    #: Its loop is ending. The queues are kept for the next.
    LEAVING = auto()
    STOPPING = auto()
    #: Calls are refused until the application starts it again.
    STOPPED = auto()


IDLE, RUNNING, LEAVING, STOPPING, STOPPED = InstanceState
_MOVES = {
    IDLE: (RUNNING, STOPPING),
    RUNNING: (LEAVING, STOPPING, IDLE),
    LEAVING: (IDLE, STOPPING),
    STOPPING: (STOPPED,),
    STOPPED: (IDLE,),
}


class Runtime:
    """One loop at a time owns an instance, and its plugins are open on that loop alone.

    `lock` guards the state and the registry. Whoever holds it may take the handlers' lock and a
    lane's, but never the other way round. It belongs to a thread, so under gevent its holder must
    do nothing that lets another greenlet run.
    """

    def __init__(self) -> None:
        self.lock = RLock()
        self.state = IDLE
        #: Notified when the state or the host changes.
        self.changed = Signal()
        self.host: Host | None = None
        #: Whether it is RUNNING, on a loop that has not paused. Every call asks this.
        self.is_running: Callable[[], bool] = never
        #: The thread of the loop that it is RUNNING on.
        self.thread: int | None = None
        #: The kind of loop that it last ran on.
        self.backend = "asyncio"
        #: Whether it has been stopped, and has not run since.
        self.was_stopped = False
        #: For the test helpers: flags that are answered in place of every provider.
        self.overrides: dict[str, Resolve] = {}
        #: The test helpers and commands that are at work, oldest first. `Operations` writes it.
        self.interceptors: tuple[Interceptor, ...] = ()
        #: For `publish_metrics`: sees the details of every evaluation.
        self.on_evaluation: Callable[[FlagEvaluationDetails[Any]], None] | None = None
        self.dispatcher = Dispatcher()
        self.handlers = Handlers(self._providers_for)
        self.registry = Registry(self._on_provider_event, lambda: self.context)
        #: How many of the application's starts are waiting for the background loop to give way.
        self._takeovers = 0
        self.reset()

    def reset(self) -> None:
        """Forget all configuration. There must be no host."""
        value_warnings.reset()
        self.context = NO_CONTEXT
        self.hooks: tuple[Stages, ...] = ()
        self.propagator: Propagator = ContextVarPropagator()
        self.evaluation_timeout: float | None = None
        self.startup_timeout = 5.0
        self.shutdown_timeout = 10.0
        self.dispatcher.reset()
        self.handlers.reset()
        self.registry.reset()
        self.leftovers = Leftovers(self.registry)

    def _move(self, state: InstanceState, host: Host | None) -> None:
        self.state = checked_move(_MOVES, self.state, state)
        self.host = self.handlers.host = host
        if host is not None and state is RUNNING:
            self.thread = host.loop.thread
            self.is_running = host.loop.is_running
            self.was_stopped = False
        else:
            self.thread = None
            self.is_running = never
            self.was_stopped = self.was_stopped or self.is_stopped
        self.reconcile()
        self.changed.notify()

    @property
    def is_stopped(self) -> bool:
        return self.state is STOPPED or self.state is STOPPING

    @property
    def is_sending(self) -> bool:
        """Whether any lane has workers running."""
        return any(runner.is_sending for runner in self.registry.runners)

    def is_interrupted(self) -> bool:
        """Say whether the caller, as a signal handler may, has interrupted a call of ours.

        The interrupted call holds a lock that the loop needs, so the caller must not wait for it.
        """
        locks = [self.lock, self.handlers.lock, *(lane.lock for lane in self.registry.lanes())]
        return any(map(is_held_by_this_thread, locks))

    def lock_for_reading(self) -> AbstractContextManager[object]:
        """Give `lock`; or, to a signal handler that has interrupted a call of ours, no lock.

        Another thread may be holding `lock` while it waits for that very call.
        """
        return nullcontext() if self.is_interrupted() else self.lock

    # Configuration.

    def _on_provider_event(
        self, provider: ProviderRunner, event: ProviderEvent, details: ProviderEventDetails
    ) -> None:
        if event is ProviderEvent.PROVIDER_CONFIGURATION_CHANGED:
            self.dispatcher.note_changed_flags(details.flags_changed)
        self.handlers.on_event(provider, event, details)

    def _providers_for(self, subscription: Subscription) -> list[ProviderRunner]:
        """Give the providers that a handler hears from: a client's own, or for the API all."""
        if subscription.client is not None:
            return [self.registry.route(subscription.domain).provider]
        return self.registry.bound_providers()

    def bind(self, given: object, domain: str | None) -> None:
        """Route a domain to a provider, and start that if the instance is running."""
        with self.lock, self.handlers.lock:
            heard_before = [(one, self._providers_for(one)) for one in self.handlers.subscriptions]
            replaced = self.registry.route(domain).provider
            self.registry.bind(given, domain)
            provider = self.registry.route(domain).provider
            if provider is not replaced:
                self.dispatcher.note_changed_flags(None)
            # The provider may be ready already, in another domain. Handlers new to it are told so.
            for subscription, providers in heard_before:
                if provider not in providers and provider in self._providers_for(subscription):
                    self.handlers.catch_up(subscription, [provider])
        if self.state is IDLE:
            provider.register()
        self.reconcile()
        self.handlers.run_due()

    def reconcile(self) -> None:
        """Bring the lanes and the plugins' tasks into line with the registry and the state.

        It is called after every change to either, and starts whatever should be running and is not.
        """
        with self.lock:
            self.registry.prune()
            for lane in self.registry.lanes():
                lane.set_stopped(self.is_stopped)
            for runner in self.registry.runners:
                is_muted = self.registry.is_muted and not (runner.is_bound or runner.needs_a_loop)
                if self.host is not None and not is_muted:
                    runner.start(self.host)

    # Starting.

    def ensure_running(self) -> None:
        """Start on the caller's loop, unless another loop owns the instance or it is stopped."""
        notice_fork()
        if self.is_stopped or self.is_running():
            return
        if running() is not None:
            self._become_owner_or_next(Loop())
        elif self.host is None:
            self.leftovers.note_call_without_loop()

    def ensure_background(self) -> None:
        """Start on the background loop, unless another loop owns the instance or it is stopped."""
        notice_fork()
        if self.is_stopped or self.is_running() or self.is_interrupted():
            return
        with self.lock:
            if self.leftovers.has_exited and self.state is IDLE:
                # Nothing would wait for a start now. Stopped, it counts each event and warns of it.
                self._move(STOPPING, None)
                self._forget_host()
                return
        with suppress(NoBackgroundLoop):
            # The lock is not held for this, since under gevent it may let other greenlets run.
            loop = background_tasks(self.backend).loop
            self._become_owner_or_next(loop)

    def _become_owner_or_next(self, loop: Loop) -> None:
        """Begin on this loop if there is no owner. If the owner is leaving, it comes next."""
        with self.lock:
            self.leave_dead_loop()
            if self._takeovers and is_background(loop):
                return
            if self.state is IDLE:
                with suppress(RuntimeError):  # trio's run is too near its end to take a task.
                    self._begin(loop)
            elif self.state is LEAVING and self.host and self.host.loop.thread != loop.thread:
                self.host.hand_over_to(loop)

    def _begin(self, loop: Loop) -> None:
        ids.renew()  # A process restored from a snapshot must not repeat its siblings' ids.
        defer_ctrl_c_in(Lane.offer)  # Halfway through it, the counts do not add up.
        host = Host(self, loop)
        self.backend = loop.backend
        for provider in self.registry.bound_providers():
            provider.await_start(self.startup_timeout)
        try:
            self._move(RUNNING, host)
        except BaseException:
            # A signal handler has raised. With only some of its tasks, it could never deliver.
            host.finish()
            self._forget_host()
            raise
        loop.call_soon(self.handlers.run_due)
        # The loop does the logging, which under gevent would let other greenlets into the lock.
        loop.call(warn_if_instances_pile_up)
        lanes = self.registry.lanes()
        if lanes:
            warn_if_in_a_job()
        else:
            loop.call(partial(logger.info, _NOWHERE_TO_TRACK))
        if any(lane.spool_directory for lane in lanes):
            host.tasks.spawn(partial(report_orphans, lanes), "spool")

    async def allow_start(self) -> None:
        """Wait out an ending that is under way, and allow the instance to start again."""
        self.leave_dead_loop()
        if (host := self.host) is not None and host.deadline is not None:
            await self._wait_until_over(host)
        with self.lock:
            if self.state is STOPPING:  # The stop is overdue, because its loop is blocked.
                self.abandon_host()
            if self.state is STOPPED:
                self._move(IDLE, None)

    async def take_over(self) -> None:
        """Start on the caller's loop. If the background loop owns the instance, it gives way.

        Another loop of the application's does not: the instance then goes on running there.
        """
        notice_fork()
        if is_background(Loop()):  # `with api:` runs its start there.
            await self.allow_start()
            self.ensure_running()
            return
        with self.lock:
            self._takeovers += 1  # Until this is over, sync calls must not restart the background.
        try:
            if (host := self.host) is not None and is_background(host.loop):
                host.hand_over_to(Loop())
                self.end_host(host, self.shutdown_timeout, Ending.LOOP_END)
            await self.allow_start()
        finally:
            with self.lock:
                self._takeovers -= 1
                self.ensure_running()

    # Waiting from another loop.

    async def wait_for_change(
        self,
        check: Callable[[], object],
        *signals: Signal,
        timeout: float = inf,
        needs_owner: bool = False,
    ) -> bool:
        """Wait for `check`, a change of state, or the next look at an owner that may pause.

        Unlike a `Signal`'s wait, it can return before `check` holds, so that the caller can see to
        a change of owner. Call it in a loop.

        With `needs_owner`, an instance whose loop has ended first starts here.
        """
        # One step under the lock: an owner that left in between would be waited for in vain.
        with self.lock:
            if needs_owner and not self.was_stopped:
                self.ensure_running()
            host, state = self.host, self.state
        if host is not None:
            timeout = min(timeout, poll_interval(host.tasks))
        await Signal.wait_for_any(
            (self.changed, *signals),
            lambda: check() or self.host is not host or self.state is not state,
            timeout,
        )
        return bool(check())

    async def with_an_owner(self, function: Callable[[], Awaitable[T]]) -> T:
        """Await what only a running instance brings about. If its owner leaves, start it here."""
        if self.thread == thread_id() and self.is_running():
            return await function()

        async def stand_by() -> None:
            while True:
                await self.wait_for_change(never, needs_owner=True)

        async with Helpers() as helpers:
            helpers.start(stand_by(), "stand-by")
            result = await function()
        return result

    async def _wait_until_over(self, host: Host) -> None:
        """Wait for an ending. If it is on another loop, which may be blocked, give up in time."""
        spare = inf if host.loop.is_current() else durations.DISK_TIMEOUT + durations.HASTY_STOP
        while self.host is host and host.deadline is not None:
            left = host.deadline.end_by + spare - monotonic()
            if left <= 0:
                return
            await self.wait_for_change(lambda: self.host is not host, timeout=left)
            self.leave_dead_loop()
        await host.changed.wait_until(lambda: host.is_over, durations.HASTY_STOP)

    # Stopping.

    async def stop(self, timeout: float) -> None:
        """Drain and close, on the owning loop, or on the caller's if there is none."""
        notice_fork()
        with self.lock:
            self.leave_dead_loop()
            if self.state is IDLE and any(one.needs_a_loop for one in self.registry.runners):
                self._begin(Loop())
            host = self.host
            if host is None:  # There is nothing to deliver or to close.
                if self.state is IDLE:
                    self._move(STOPPING, None)
                self._forget_host()
                return
            self.end_host(host, timeout, Ending.STOP)
        await self._wait_until_over(host)

    def end_host(self, host: Host, timeout: float, ending: Ending) -> None:
        """Give the host a deadline. Each lane's task sees it and drains; then the plugins close."""
        with self.lock:
            if self.host is host:
                host.end(timeout, ending)
                is_stopping = self.is_stopped or ending.refuses_calls
                self._move(STOPPING if is_stopping else LEAVING, host)

    async def wind_down(self, host: Host) -> None:
        """See the plugins' tasks out, and leave the loop. The host's own task calls this."""
        while self.host is host and (deadline := host.deadline) is not None:
            await winding_down.see_tasks_out(host, deadline, self.registry, self.handlers)
            with self.lock:
                if self.host is not host or winding_down.has_more_to_do(host, deadline):
                    continue
                self._forget_host()
            winding_down.warn_of_stubborn_tasks(host)
            if host.next_owner is not None and host.next_owner.call_soon(self._resume):
                return
            if deadline.ending.keeps_queues:
                self.leftovers.report_at_loop_end(monotonic() - deadline.began)

    def _resume(self) -> None:
        """On the loop that called during an ending: start, if that ending has left any events."""
        if any(lane.pending for lane in self.registry.lanes()):
            self.ensure_running()

    # Leaving without a drain.

    def leave_dead_loop(self) -> None:
        """Let go of a loop that stopped and cancelled no task, as `run_until_complete` does."""
        with self.lock:
            if self.host is not None and not self.host.loop.is_running():
                self.abandon_host()

    def abandon_host(self) -> None:
        """Cancel the host's tasks, and leave it with no drain."""
        if self.host is not None:
            self.host.finish()
            self._forget_host()

    def _forget_host(self) -> None:
        """The last step of every ending: from here on, no loop owns the instance."""
        for runner in self.registry.runners:
            runner.leave_loop()
        self._move(STOPPED if self.is_stopped else IDLE, None)

    def leave_parent(self) -> None:
        """In a forked child, start afresh: what was inherited is the parent's to deliver."""
        self.lock = RLock()
        self.changed = Signal()
        self._takeovers = 0
        self.handlers.forget_calls()
        self.registry.forget_counts()
        self.leftovers = Leftovers(self.registry)
        for runner in self.registry.runners:
            runner.leave_parent()
        self._move(STOPPED if self.is_stopped else IDLE, None)
        if self.state is IDLE:
            for provider in self.registry.bound_providers():
                provider.register()

    def __del__(self) -> None:
        notice_fork()
        self.leftovers.report("An OpenFeature instance was discarded")
