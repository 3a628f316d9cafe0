"""CPU for a flag with a rule and a split, read from a file, beside other engines; and loading."""

import asyncio
import gc
import json
import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from textwrap import indent

import anyio
import anyio.lowlevel
import yaml
from growthbook import GrowthBook
from ldclient import Config, Context, LDClient
from ldclient.integrations import Files

from aioopenfeature import EvaluationContext, OpenFeature
from aioopenfeature.providers import FileProvider
from tests.benchmarks.measure import in_child, interleave, show
from tests.providers.engines import HERE

# In each format: users on the free plan get "off", and the others are split evenly.
VARIANTS = {"on": True, "off": False}
SPLIT = {"fractional": [["on", 50], ["off", 50]]}
GOFF = {
    "variations": VARIANTS,
    "targeting": [{"query": 'plan eq "free"', "variation": "off"}],
    "defaultRule": {"percentage": {"on": 50, "off": 50}},
}
GROWTHBOOK = {
    "defaultValue": False,
    "rules": [
        {"condition": {"plan": "free"}, "force": False},
        {"key": "flag", "variations": [True, False], "weights": [0.5, 0.5]},
    ],
}
#: A rollout is cheaper than an experiment, as GrowthBook then names no variant to record.
GROWTHBOOK_ROLLOUT = GROWTHBOOK | {
    "rules": [GROWTHBOOK["rules"][0], {"force": True, "coverage": 0.5}]
}
LAUNCHDARKLY = {
    "key": "flag",
    "version": 1,
    "on": True,
    "salt": "salt",
    "variations": [True, False],
    "offVariation": 1,
    "rules": [
        {
            "id": "free",
            "variation": 1,
            "clauses": [{"attribute": "plan", "op": "in", "values": ["free"]}],
        }
    ],
    "fallthrough": {
        "rollout": {"variations": [{"variation": n, "weight": 50_000} for n in (0, 1)]}
    },
}
TIME_GOFF = """
import json, sys, time
from goff_wasi import Engine
engine, (flag, users) = Engine(), json.loads(input())
for _ in sys.stdin:
    began = time.process_time()
    values = [engine.evaluate("flag", flag, user)["value"] for user in users]
    print(json.dumps([time.process_time() - began, values]), flush=True)
"""


def flagd(condition=None):
    targeting = {"if": [condition or {"==": [{"var": "plan"}, "free"]}, "off", SPLIT]}
    return {
        "state": "ENABLED",
        "variants": VARIANTS,
        "defaultVariant": "off",
        "targeting": targeting,
    }


def listing(count):
    """The same flag in both formats, with a rule that lists user keys."""
    keys = [f"listed-{number}" for number in range(count)]
    rule = {"query": f"key in {json.dumps(keys)}", "variation": "off"}
    in_flagd = {"flags": {"flag": flagd({"in": [{"var": "targetingKey"}, keys]})}}
    return in_flagd, {"flag": GOFF | {"targeting": [rule]}}


def per_call(seconds, values):
    assert 0.35 < sum(values) / len(values) < 0.65
    return seconds / len(values) * 1e6


def timed(evaluate_all):
    began = time.process_time()
    values = evaluate_all()
    return per_call(time.process_time() - began, values)


@contextmanager
def go_feature_flag(users):
    """Give a function that times GO Feature Flag's engine, in the environment that has it."""
    python = Path(os.environ.get("AIOOPENFEATURE_TEST_ENGINES", ""), "goff/bin/python")
    if not python.exists():
        print("GO Feature Flag's engine is left out: .ci/setup/engines.sh installs it")
        yield None
        return
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, "-c", TIME_GOFF], cwd=HERE, **pipes) as child:

        def one_round():
            print(file=child.stdin, flush=True)
            return per_call(*json.loads(child.stdout.readline()))

        print(json.dumps([GOFF, users]), file=child.stdin)
        yield one_round


def evaluate(folder, rounds, count):
    attributes = {"plan": "pro", "country": "DE", "age": 37}
    keys = [f"user-{number}" for number in range(count)]
    contexts = [EvaluationContext(key, attributes) for key in keys]

    def saved(content):
        path = folder / f"{len(list(folder.iterdir()))}.json"
        path.write_text(json.dumps(content))
        return path

    def ours(content, **options):
        api = OpenFeature(FileProvider(saved(content), poll_interval=0, **options))
        get = api.get_client().get_boolean_value

        async def evaluate_all():
            await get("flag", False, contexts[0])  # The first call starts the instance.
            began = time.process_time()
            values = [await get("flag", False, context) for context in contexts]
            return per_call(time.process_time() - began, values)

        return lambda: runner.run(evaluate_all())

    def growthbook(feature):
        client = GrowthBook(features={"flag": feature})
        users = [attributes | {"id": key} for key in keys]
        return lambda: timed(
            lambda: [client.set_attributes(u) or client.is_on("flag") for u in users]
        )

    source = Files.new_data_source(paths=[str(saved({"flags": {"flag": LAUNCHDARKLY}}))])
    config = Config(
        "key", send_events=False, diagnostic_opt_out=True, update_processor_class=source
    )
    ld_users = [Context.from_dict(attributes | {"kind": "user", "key": key}) for key in keys]
    (short, goff_short), (long, goff_long) = listing(10), listing(10_000)
    with (
        asyncio.Runner() as runner,
        LDClient(config) as ld,
        go_feature_flag([attributes | {"targetingKey": key} for key in keys[:200]]) as wasi,
    ):
        figures = interleave(
            rounds,
            {
                "ours": ours({"flags": {"flag": flagd()}}),
                "ours, v2": ours({"flags": {"flag": flagd()}}, fractional="v2"),
                "ours, GOFF format": ours({"flag": GOFF}),
                "growthbook": growthbook(GROWTHBOOK),
                "growthbook, a rollout": growthbook(GROWTHBOOK_ROLLOUT),
                "launchdarkly": lambda: timed(
                    lambda: [ld.variation("flag", u, False) for u in ld_users]
                ),
                **({"GOFF engine": wasi} if wasi else {}),
                "10 keys": ours(short),
                "10,000 keys": ours(long),
                "10 keys, GOFF format": ours(goff_short),
                "10,000 keys, GOFF format": ours(goff_long),
            },
        )
    show(
        "A flag with a rule and a split",
        "µs of CPU",
        figures,
        ("growthbook", "ours", ""),
        ("growthbook, a rollout", "ours", ""),
        ("launchdarkly", "ours", ""),
        *([("GOFF engine", "ours, GOFF format", "")] if wasi else []),
        ("10,000 keys", "10 keys", ""),
        ("10,000 keys, GOFF format", "10 keys, GOFF format", ""),
    )


def load_once(path):
    """Give milliseconds of CPU: for loading, the most between two loop turns, and a collection."""

    async def main():
        await anyio.lowlevel.checkpoint()  # Imports anyio's backend, as an instance's start does.
        provider = FileProvider(path, poll_interval=0)
        began = last = time.process_time()
        longest, loading = 0, asyncio.ensure_future(provider.initialize(EvaluationContext()))
        own = time.thread_time()
        while not loading.done():
            await asyncio.sleep(0.001)
            longest, last = max(longest, (now := time.process_time()) - last), now
        loading.result()
        used = last - began - (time.thread_time() - own)
        assert (
            await provider.resolve_boolean_details("flag-7", True, EvaluationContext("u"))
        ).split
        began = time.process_time()
        gc.collect()
        return [used * 1e3, longest * 1e3, (time.process_time() - began) * 1e3]

    return asyncio.run(main())


def flag_file(form, suffix, size, own_variants):
    """Each flag has a rule of its own. With `own_variants`, no two have an answer in common."""
    flag = flagd() if form == "flagd" else GOFF
    text = json.dumps({"flag-N": flag}).replace("free", "plan-N")
    text = text.replace('"on"', '"on-N"') if own_variants else text
    text = text[1:-1] if suffix == "json" else yaml.safe_dump(json.loads(text))
    flags = [text.replace("-N", f"-{number}") for number in range(size)]
    if suffix == "json":
        content = f"{{{','.join(flags)}}}"
        return f'{{"flags": {content}}}' if form == "flagd" else content
    return "flags:\n" + indent("".join(flags), "  ") if form == "flagd" else "".join(flags)


def load(folder, rounds, count):
    few, many, unlike = f"{count // 10:,} flags", f"{count:,} flags", "with no answer in common"
    files = {few: (count // 10, False), many: (count, False), unlike: (count, True)}
    for suffix, form in product(["json", "yaml"], ["flagd", "GOFF"]):
        contenders = {}
        for number, (name, shape) in enumerate(files.items()):
            path = folder / f"{form}-{number}.{suffix}"
            path.write_text(flag_file(form, suffix, *shape))
            contenders[name] = partial(in_child, "rules", "load_once", str(path))
        results = interleave(rounds, contenders)
        figures = {name: [cpu for cpu, _, _ in results[name]] for name in files}
        figures["the loop's longest wait"] = [wait for _, wait, _ in results[many]]
        figures[f"the same, {unlike}"] = [wait for _, wait, _ in results[unlike]]
        for name in (few, many):
            figures[f"a full collection after {name}"] = [last for _, _, last in results[name]]
        title = f"Loading {form}'s format from {suffix.upper()}"
        show(title, "ms of CPU", figures, (many, few, ""))


def run(quick):
    with tempfile.TemporaryDirectory() as folder:
        evaluate(Path(folder), *((1, 200) if quick else (21, 3_000)))
        load(Path(folder), *((1, 100) if quick else (3, 10_000)))
