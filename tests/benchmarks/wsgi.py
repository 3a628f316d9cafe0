"""The CPU time that the WSGI middleware adds to a request.

    python -m tests.benchmarks.wsgi [--quick]

An application that only answers is called in a loop, bare and then wrapped, with a context function
that reads one header. A figure is the median over the rounds of the difference in thread CPU time.
"""

import argparse
import time
from statistics import median

from aioopenfeature import EvaluationContext, OpenFeature
from aioopenfeature.integrations.wsgi import OpenFeatureMiddleware


def whole(environ, start_response):
    return [b"ok"]


def streamed(environ, start_response):
    yield b"ok"


def user(environ):
    return EvaluationContext(environ["HTTP_X_USER"], {"plan": "pro"})


def microseconds(app, requests):
    began = time.thread_time()
    for _ in range(requests):
        body = app({"HTTP_X_USER": "user-42"}, None)
        assert b"".join(body) == b"ok"
        if hasattr(body, "close"):
            body.close()
    return (time.thread_time() - began) / requests * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a brief run")
    rounds, requests = (3, 500) if parser.parse_args().quick else (15, 10_000)
    for app in (whole, streamed):
        wrapped = OpenFeatureMiddleware(app, OpenFeature(), user)
        added = [
            microseconds(wrapped, requests) - microseconds(app, requests) for _ in range(rounds)
        ]
        print(f"{app.__name__:10} {median(added):5.2f} µs a request")


if __name__ == "__main__":
    main()
