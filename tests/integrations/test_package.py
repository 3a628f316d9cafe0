import importlib
import re
import sys

import pytest

from tests.support.pages import ROOT, run

FRAMEWORKS = ["fastapi", "aiohttp", "django", "flask", "celery", "rq"]


@pytest.mark.parametrize("name", ["asgi", "wsgi", *FRAMEWORKS])
def test_only_what_is_exported_is_public(name):
    if name in FRAMEWORKS:
        pytest.importorskip(name)
    module = importlib.import_module(f"aioopenfeature.integrations.{name}")
    # pytest adds names that start with "@" to the modules of a package that has a plugin.
    public = [name for name in vars(module) if not name.startswith(("_", "@"))]
    assert sorted(public) == sorted(module.__all__)


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_missing_framework_names_its_extra(name, tmp_path):
    script = f"""
import sys
sys.modules.update(dict.fromkeys([*{FRAMEWORKS}, "starlette", "asgiref", "werkzeug"]))
import aioopenfeature.integrations.asgi
import aioopenfeature.integrations.wsgi
try:
    import aioopenfeature.integrations.{name}
except ImportError as error:
    print(error)
"""
    assert f"aioopenfeature[{name}]" in run([sys.executable, "-c", script], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cases"), [("middleware", 4), ("wsgi", 2)])
def test_the_benchmark_runs(name, cases):
    output = run([sys.executable, "-m", f"tests.benchmarks.{name}", "--quick"], ROOT)
    assert len(re.findall(r"\d\.\d\d µs a request", output)) == cases
