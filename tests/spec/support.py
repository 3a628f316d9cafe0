"""Plugins that record what the SDK does with them."""

import json

import anyio

from aioopenfeature import Exporter, FlagResolutionDetails, Hook, Provider, Reason

#: For each type of flag, a value and a default that differs from it.
TYPED = {
    "boolean": (True, False),
    "string": ("on", "off"),
    "integer": (7, 0),
    "float": (0.5, 1.5),
    "object": ({"a": [1]}, {}),
}
STAGES = ("before", "after", "error", "finally_after")


class Stub(Provider):
    """Gives `answer`, or raises it. It has no `initialize`, and does not track."""

    def __init__(self, answer=True, name="stub", hooks=()):
        self.answer, self.name, self.hooks = answer, name, hooks
        self.contexts = []

    def get_provider_hooks(self):
        return self.hooks

    async def resolve(self, flag_key, default_value, evaluation_context, flag_type):
        self.contexts.append(evaluation_context)
        if isinstance(self.answer, BaseException):
            raise self.answer
        if isinstance(self.answer, FlagResolutionDetails):
            return self.answer
        return FlagResolutionDetails(self.answer, reason=Reason.STATIC, variant="only")


class Living(Stub):
    """Its `initialize` waits for `gate`, if there is one, and then raises `failure`, if any."""

    def __init__(self, *args, gate=None, failure=None, **kwargs):
        super().__init__(*args, **kwargs)
        self.gate, self.failure = gate, failure
        self.life = []
        self.initialized_with = None

    async def initialize(self, evaluation_context, domain=None):
        self.life.append("initialize")
        self.initialized_with = (evaluation_context, domain)
        if self.gate:
            await self.gate.wait()
        if self.failure:
            raise self.failure

    async def shutdown(self):
        self.life.append("shutdown")


class Tracking(Stub):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.tracked = []

    async def track(self, tracking_event_name, evaluation_context, tracking_event_details):
        self.tracked.append((tracking_event_name, evaluation_context, tracking_event_details))


class Slow(Stub):
    """Its `resolve` sets `entered`, and waits for `release`."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.entered, self.release = anyio.Event(), anyio.Event()

    async def resolve(self, *arguments):
        self.entered.set()
        await self.release.wait()
        return await super().resolve(*arguments)


class Collector(Exporter):
    def __init__(self, **options):
        super().__init__(**options)
        self.events = []

    async def export(self, events):
        self.events.extend(events)


class Spy(Hook):
    """Logs `name.stage`, keeps each stage's arguments in `seen`, and raises in `fails`."""

    def __init__(self, name="spy", log=None, *, adds=None, fails=None):
        self.name, self.adds, self.fails = name, adds, fails
        self.log = [] if log is None else log
        self.seen = {}

    def note(self, stage, *arguments):
        self.log.append(f"{self.name}.{stage}")
        self.seen[stage] = arguments
        if stage == self.fails:
            raise RuntimeError(f"{self.name} broke")
        return self.adds if stage == "before" else None

    def before(self, hook_context, hints):
        return self.note("before", hook_context, hints)

    def after(self, hook_context, details, hints):
        return self.note("after", hook_context, details, hints)

    def error(self, hook_context, exception, hints):
        return self.note("error", hook_context, exception, hints)

    def finally_after(self, hook_context, details, hints):
        return self.note("finally_after", hook_context, details, hints)


class AsyncSpy(Spy):
    """Each stage suspends before it acts, and never resumes if it is the one in `hangs`."""

    def __init__(self, *args, hangs=None, **kwargs):
        super().__init__(*args, **kwargs)
        self.hangs = hangs
        self.is_hanging = anyio.Event()

    async def note(self, stage, *arguments):
        if stage == self.hangs:
            self.is_hanging.set()
            await anyio.sleep_forever()
        await anyio.lowlevel.checkpoint()
        return super().note(stage, *arguments)


class Heard(list):
    """An event handler that keeps the details it was given."""

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __call__(self, details):
        self.append(details)

    @property
    def names(self):
        return [details.provider_name for details in self]


async def until(condition):
    """Wait for something that has no event of its own to wait on."""
    with anyio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await anyio.sleep(0.001)


async def settle():
    """Let every callback and task that is ready run, so that a test can say what did not."""
    await anyio.lowlevel.checkpoint()
    await anyio.wait_all_tasks_blocked()


def strict_json(data):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(data.decode("utf-8"), parse_constant=refuse)


def lines_in(folder):
    """Every event that a FileExporter wrote, read as strictly and as naively as any reader does."""
    text = "".join(path.read_bytes().decode() for path in sorted(folder.rglob("*.jsonl")))
    return [strict_json(line.encode()) for line in text.splitlines()]
