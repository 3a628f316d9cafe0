"""CPU for the sync client's calls, beside the awaited ones and the official SDK's.

Each client has an instance of its own: the awaited one's is on this thread's loop, and the sync
one's on the background loop. Figures are the calling thread's CPU, so that they hold no delivery.
Delivery waits for a flush after each round.
"""

import asyncio
from time import thread_time

from openfeature import api as official
from openfeature.evaluation_context import EvaluationContext as OfficialContext
from openfeature.provider import in_memory_provider as official_memory

from aioopenfeature import Delivery, EvaluationContext, TrackingEventDetails
from tests.benchmarks.evaluation import ATTRIBUTES, SHARED, VARIANTS, Discard, our_instance
from tests.benchmarks.measure import interleave, show

USER = EvaluationContext("user-1", ATTRIBUTES)
EVALUATION = "flag", False, USER
EVENT = "purchase", USER, TrackingEventDetails(9.5, {"currency": "EUR", "items": 2})


def run(quick):
    rounds, calls = (2, 200) if quick else (31, 5_000)
    flags = {"flag": official_memory.InMemoryFlag("on", VARIANTS)}
    official.set_provider_and_wait(official_memory.InMemoryProvider(flags))
    official.set_evaluation_context(OfficialContext(attributes=SHARED))
    held_back = Delivery(batch_size=2 * calls, flush_interval=600)
    awaited, sync = (
        our_instance(exporters=[Discard(kinds="tracking")], delivery=held_back) for _ in range(2)
    )

    def timed(function, arguments, expected):
        first, second, third = arguments
        began = thread_time()
        for _ in range(calls):
            result = function(first, second, third)
        spent = thread_time() - began
        assert result is expected
        assert sync.get_sync_client().flush()
        return spent / calls * 1e6

    async def timed_awaiting(function, arguments, expected):
        first, second, third = arguments
        began = thread_time()
        for _ in range(calls):
            result = await function(first, second, third)
        spent = thread_time() - began
        assert result is expected
        assert await awaited.flush()
        return spent / calls * 1e6

    ours, client, theirs = sync.get_sync_client(), awaited.get_client(), official.get_client()
    their_evaluation = "flag", False, OfficialContext("user-1", ATTRIBUTES)
    with asyncio.Runner() as runner, sync:
        evaluations = interleave(
            rounds,
            {
                "sync": lambda: timed(ours.get_boolean_value, EVALUATION, True),
                "awaited": lambda: runner.run(
                    timed_awaiting(client.get_boolean_value, EVALUATION, True)
                ),
                "official": lambda: timed(theirs.get_boolean_value, their_evaluation, True),
            },
        )
        tracks = interleave(
            rounds,
            {
                "sync": lambda: timed(ours.track, EVENT, None),
                "awaited": lambda: runner.run(timed_awaiting(client.track, EVENT, None)),
            },
        )
    assert sync.stats()["Discard"].delivered == rounds * calls
    assert awaited.stats()["Discard"].delivered == rounds * calls
    show(
        "A sync boolean evaluation, from memory",
        "µs of CPU",
        evaluations,
        ("sync", "awaited"),
        ("official", "sync"),
    )
    show("A sync track call", "µs of CPU", tracks, ("sync", "awaited"))
