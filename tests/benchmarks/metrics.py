"""What counting for `publish_metrics` adds to the CPU time of an evaluation."""

import asyncio
import time

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from aioopenfeature import EvaluationContext, OpenFeature
from aioopenfeature.hooks import publish_metrics
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider
from tests.benchmarks.measure import interleave, show


def run(quick):
    rounds, calls = (2, 200) if quick else (31, 10_000)
    flags, user = {"flag": InMemoryFlag("on", {"on": True})}, EvaluationContext("user-1")
    plain, counted = (OpenFeature(InMemoryProvider(flags)) for _ in range(2))
    reader = InMemoryMetricReader()
    publish_metrics(counted, meters := MeterProvider([reader]))

    async def timed(api):
        evaluate, began = api.get_client().get_boolean_value, time.process_time()
        for _ in range(calls):
            await evaluate("flag", False, user)
        return (time.process_time() - began) / calls * 1e6

    with asyncio.Runner() as runner:
        contenders = {
            "plain": lambda: runner.run(timed(plain)),
            "published": lambda: runner.run(timed(counted)),
        }
        figures = interleave(rounds, contenders)
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    [point] = next(m for m in metrics if m.name == "openfeature.evaluations").data.data_points
    assert point.value == rounds * calls
    meters.shutdown()
    show("An evaluation with metrics", "µs of CPU", figures, ("published", "plain", ""))
