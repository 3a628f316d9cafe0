"""The real engines, and ours, behind one kind of call.

Each gives `(value, variant, reason, error code)` for every flag and user, flag by flag. The flags
hold text, and the caller's default is "?".
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from aioopenfeature.providers import FileProvider
from tests.providers.flag_files import save
from tests.providers.support import client_of

HERE = Path(__file__).parent


def installed(part):
    folder = os.environ.get("AIOOPENFEATURE_TEST_ENGINES")
    if not folder or not Path(folder, part).exists():
        pytest.skip(f"AIOOPENFEATURE_TEST_ENGINES has no {part}: .ci/setup/engines.sh installs it")
    return Path(folder, part)


def failed(code):
    return ("?", None, "ERROR", code)


def _ask(command, question, **env):
    done = subprocess.run(
        command, input=json.dumps(question).encode(), capture_output=True, env=os.environ | env
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def ours(path, content, keys, users, **options):
    async with client_of(FileProvider(save(path, content), poll_interval=0, **options)) as client:
        answers = [await client.get_string_details(k, "?", user) for k in keys for user in users]
    return [(a.value, a.variant, a.reason, a.error_code) for a in answers]


def flagd_python(definition, users):
    core = pytest.importorskip("openfeature.contrib.tools.flagd.core").FlagdCore()
    from openfeature.evaluation_context import EvaluationContext

    def answer(key, user):
        try:
            found = core.resolve_string_value(
                key, "?", EvaluationContext(user.get("targetingKey"), user)
            )
        except Exception as error:
            return failed(error.error_code.value if hasattr(error, "error_code") else "GENERAL")
        return (found.value, found.variant, found.reason.value, None)

    core.set_flags(json.dumps(definition))
    return [answer(key, user) for key in definition["flags"] for user in users]


def flagd_node(definition, users):
    modules = installed("node/node_modules")
    node = shutil.which("node") or pytest.skip("Node.js is missing")
    answers = _ask([node, HERE / "flagd_node.cjs"], [definition, users], NODE_PATH=str(modules))
    return [(a["value"], a.get("variant"), a["reason"], a.get("errorCode")) for a in answers]


def go_feature_flag(flags, users, enrichment=None):
    """Where the engine panics there is no answer, but None."""
    requests = [[key, flag, user, enrichment] for key, flag in flags.items() for user in users]
    answers = _ask([installed("goff/bin/python"), HERE / "goff_wasi.py"], requests)

    def read(answer):
        if code := answer["errorCode"]:
            return failed("GENERAL" if code == "FLAG_CONFIG" else code)
        value = "?" if answer["value"] is None else answer["value"]
        return (value, answer["variationType"], answer["reason"], None)

    return [answer and read(answer) for answer in answers]
