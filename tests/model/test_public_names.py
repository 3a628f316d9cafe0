"""Whatever is public must keep working, so nothing becomes public by accident."""

import importlib
import pkgutil
import sys

import pytest

import aioopenfeature
from tests.support.pages import run

MODULES = [
    "aioopenfeature",
    *(f"aioopenfeature.{n}" for n in ("api", "errors", "exporters", "providers")),
]
PUBLIC_MODULES = """
    api bridge errors experiments exporters hooks integrations providers server testing
"""
PUBLIC_NAMES = """
    AsyncClient Delivery DeliveryStats ErrorCode EvaluationContext EventDetails Exporter
    ExposureEvent Flag FlagEvaluationDetails FlagEvaluationOptions FlagResolutionDetails FlagType
    Hook HookContext Metadata OpenFeature Provider ProviderEvent ProviderEventDetails
    ProviderStatus Reason Split SyncClient TrackingEvent TrackingEventDetails
    load_exporter load_provider
"""


def public_modules(package):
    return {one.name for one in pkgutil.iter_modules(package.__path__) if one.name[0] != "_"}


def test_the_public_names_and_modules_are_these():
    assert sorted(aioopenfeature.__all__) == sorted(PUBLIC_NAMES.split())
    assert public_modules(aioopenfeature) == set(PUBLIC_MODULES.split())
    for name in ("exporters", "providers"):
        assert public_modules(importlib.import_module(f"aioopenfeature.{name}")) == set()


@pytest.mark.parametrize("name", MODULES)
def test_all_lists_exactly_what_a_module_offers(name):
    module = importlib.import_module(name)
    offered = {
        one
        for one in dir(module)
        if one[0] != "_" and getattr(getattr(module, one), "__module__", "").startswith("aioopen")
    }
    assert sorted(module.__all__) == sorted(offered)
    with pytest.raises(AttributeError, match="Nonesuch"):
        _ = module.Nonesuch


LOAD_EVERY_NAME = """
import importlib, sys
from importlib.metadata import packages_distributions

owners = packages_distributions()
before = set(sys.modules)
import aioopenfeature
print("at first:", sorted(n for n in set(sys.modules) - before if n.split(".")[0] in owners
                          and not n.startswith("aioopenfeature")))
for name in sys.argv[1:]:
    module = importlib.import_module(name)
    for one in module.__all__:
        getattr(module, one)
print(*{owner for n in set(sys.modules) - before for owner in owners.get(n.split(".")[0], ())})
"""


def test_loading_every_name_imports_no_library_of_an_extra(tmp_path):
    output = run([sys.executable, "-c", LOAD_EVERY_NAME, *MODULES], tmp_path)
    at_first, loaded = output.splitlines()
    required, theirs = {"anyio", "attrs", "msgspec"}, {"idna", "sniffio", "typing_extensions"}
    assert at_first == "at first: []"
    assert set(loaded.split()) - theirs - {"aioopenfeature"} == required
