"""CPU for an awaited evaluation, beside the official SDK's. Each call has a context of its own."""

import asyncio
import time

from openfeature import api as official
from openfeature.evaluation_context import EvaluationContext as OfficialContext
from openfeature.hook import Hook as OfficialHook
from openfeature.provider import in_memory_provider as official_memory

from aioopenfeature import EvaluationContext, Exporter, Hook, OpenFeature
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from tests.benchmarks.measure import interleave, show

VARIANTS = {"on": True, "off": False}
SHARED = {"service": "shop"}
ATTRIBUTES = {"plan": "pro", "country": "DE", "age": 37}


class Stages:
    def before(self, hook_context, hints):
        pass

    def after(self, hook_context, details, hints):
        pass

    def finally_after(self, hook_context, details, hints):
        pass


class OurHook(Stages, Hook):
    pass


class TheirHook(Stages, OfficialHook):
    pass


class Discard(Exporter):
    async def export(self, events):
        pass


def our_instance(**options):
    provider = InMemoryProvider({"flag": InMemoryFlag("on", VARIANTS)})
    return OpenFeature(provider, context=EvaluationContext(None, SHARED), **options)


def official_client(hooks=()):
    client = official.get_client()
    client.add_hooks(list(hooks))
    return client


def run(quick):
    rounds, calls = (2, 200) if quick else (21, 10_000)
    flags = {"flag": official_memory.InMemoryFlag("on", VARIANTS)}
    official.set_provider_and_wait(official_memory.InMemoryProvider(flags))
    official.set_evaluation_context(OfficialContext(attributes=SHARED))
    plain, hooked = our_instance(), our_instance(hooks=[OurHook() for _ in range(3)])
    shared = EvaluationContext("user-1", ATTRIBUTES)
    exporting = our_instance(exporters=[Discard()])

    async def timed(evaluate, make_context):
        contexts = [make_context("user-1", ATTRIBUTES) for _ in range(calls)]
        began = time.process_time()
        for context in contexts:
            value = await evaluate("flag", False, context)
        assert value is True
        return (time.process_time() - began) / calls * 1e6

    def ours(api, make_context=EvaluationContext):
        return lambda: runner.run(timed(api.get_client().get_boolean_value, make_context))

    def theirs(*hooks):
        evaluate = official_client(hooks).get_boolean_value_async
        return lambda: runner.run(timed(evaluate, OfficialContext))

    with asyncio.Runner() as runner:
        figures = interleave(
            rounds,
            {
                "ours": ours(plain),
                "ours, one context for all calls": ours(plain, lambda *_: shared),
                "official": theirs(),
                "ours, three hooks": ours(hooked),
                "ours, three hooks and one context": ours(hooked, lambda *_: shared),
                "official, three hooks": theirs(*(TheirHook() for _ in range(3))),
                "ours, a repeated exposure": ours(exporting),
            },
        )
    assert exporting.stats()["Discard"].delivered == 1
    show(
        "An awaited boolean evaluation",
        "µs of CPU",
        figures,
        ("official", "ours"),
        ("official", "ours, one context for all calls"),
        ("official, three hooks", "ours, three hooks"),
        ("official, three hooks", "ours, three hooks and one context"),
        ("ours, a repeated exposure", "ours"),
    )
