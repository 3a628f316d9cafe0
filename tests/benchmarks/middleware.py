"""The CPU time that the ASGI middleware adds to a request.

    python -m tests.benchmarks.middleware [--quick]

An application that only sends its answer is called in a loop, with a fresh scope of eight headers
for each request, bare and then wrapped. The cases take turns in each round, and a case's figure is
the median over the rounds of its thread CPU time less the bare application's. Where there is a
context function, its own time is included: it finds the last header and builds a context from it.
A full run fails if any case is over the budget.
"""

import argparse
import time
from statistics import median

import anyio

from aioopenfeature import EvaluationContext, OpenFeature
from aioopenfeature.integrations.asgi import OpenFeatureMiddleware

BUDGET = 10.0
HEADERS = [*((b"x-other-%d" % number, b"text") for number in range(7)), (b"x-user", b"user-42")]
START = {"type": "http.response.start", "status": 200, "headers": []}
BODY = {"type": "http.response.body", "body": b"ok"}


def user(scope):
    return EvaluationContext(dict(scope["headers"])[b"x-user"].decode(), {"plan": "pro"})


async def async_user(scope):
    return user(scope)


def user_mapping(scope):
    return {"targeting_key": dict(scope["headers"])[b"x-user"].decode(), "plan": "pro"}


CASES = {
    "no context function": None,
    "def, EvaluationContext": user,
    "async def, EvaluationContext": async_user,
    "def, mapping": user_mapping,
}


async def application(scope, receive, send):
    await send(START)
    await send(BODY)


async def discard(message):
    pass


async def microseconds(app, requests):
    began = time.thread_time()
    for _ in range(requests):
        await app({"type": "http", "path": "/", "headers": HEADERS}, None, discard)
    return (time.thread_time() - began) / requests * 1e6


async def check_that_it_works(api, context):
    seen = set()

    async def note(message):
        seen.add(api.get_transaction_context().targeting_key)

    wrapped = OpenFeatureMiddleware(application, api, context)
    await wrapped({"type": "http", "headers": HEADERS}, None, note)
    assert seen == {"user-42" if context else None}, seen


async def measure(rounds, requests):
    added = {name: [] for name in CASES}
    async with OpenFeature() as api:
        for context in CASES.values():
            await check_that_it_works(api, context)
        for _ in range(rounds):
            for name, context in CASES.items():
                wrapped = OpenFeatureMiddleware(application, api, context)
                bare = await microseconds(application, requests)
                added[name].append(await microseconds(wrapped, requests) - bare)
    return {name: median(times) for name, times in added.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a brief run, with no verdict")
    quick = parser.parse_args().quick
    results = anyio.run(measure, *((3, 500) if quick else (15, 20_000)))
    for name, added in results.items():
        print(f"{name:30} {added:5.2f} µs a request")
    if not quick and max(results.values()) > BUDGET:
        raise SystemExit(f"over the budget of {BUDGET:g} µs")


if __name__ == "__main__":
    main()
