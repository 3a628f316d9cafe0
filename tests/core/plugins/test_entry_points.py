import sys
import tomllib

import pytest

from aioopenfeature import exporters, load_exporter, load_provider, providers
from aioopenfeature._core.config.entry_points import InstalledPlugin, installed_plugins
from tests.support.pages import ROOT, run

GOOD = """
    from aioopenfeature import Provider

    class Good(Provider):
        def __init__(self, plugin=None, colour="red"):
            self.options = plugin, colour
"""


def test_built_ins_load_with_their_options(tmp_path):
    flags = {"checkout": {"default_variant": "b", "variants": {"b": "B"}}}
    assert load_provider("in-memory", flags=flags).flag("checkout").variants == {"b": "B"}
    exporter = load_exporter("file", directory=tmp_path, name="local")
    assert (type(exporter), exporter.name) == (exporters.FileExporter, "local")


def test_every_built_in_is_registered_and_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["entry-points"][f"aioopenfeature.{k}"] for k in ("providers", "exporters")]
    targets = [target for group in groups for target in group.values()]
    classes = {*providers.__all__, *exporters.__all__} - {"InMemoryFlag", "MultiProvider"}
    assert {target.partition(":")[2] for target in targets} == classes
    ours = [plugin for plugin in installed_plugins() if plugin.distribution == "aioopenfeature"]
    assert [plugin.error for plugin in ours] == [None] * len(targets)


def test_only_the_plugin_asked_for_is_imported(install, tmp_path):
    install("acme-good", GOOD, providers="good = acme_good:Good")
    install("acme-other", GOOD, providers="other = acme_other:Good")
    assert load_provider("good", plugin="x", colour="blue").options == ("x", "blue")
    assert "acme_other" not in sys.modules
    script = (
        "import sys, aioopenfeature; aioopenfeature.load_provider('in-memory');"
        "print(*(m for m in sys.modules if 'providers.' in m or 'exporters' in m))"
    )
    assert run([sys.executable, "-c", script], tmp_path) == "aioopenfeature.providers._in_memory\n"


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'in_memory' \(did you mean 'in-memory'\?\)") as raised:
        load_provider("in_memory")
    assert str(raised.value).endswith("known: file, go-feature-flag, in-memory, ofrep")
    with pytest.raises(ValueError, match=r"unknown exporter plugin 'ofrep'.*webhook"):
        load_exporter("ofrep")


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("import acme_absent", "No module named 'acme_absent'"),
        ("def Bad(:", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("", "has no attribute 'Bad'"),
        ("Bad = 3", "not a class or a function"),
        ("def Bad(): return 3", "it gave a int, which is no Provider"),
        ("def Bad(): return 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_broken_plugin_names_its_distribution_and_spoils_no_other(install, source, why):
    install("acme-bad", source, providers="bad = acme_bad:Bad")
    install("acme-good", GOOD, providers="good = acme_good:Good")
    with pytest.raises(ImportError, match="'bad' of acme-bad") as raised:
        load_provider("bad")
    assert why in str(raised.value)
    assert load_provider("good").name == "Good"


def test_a_provider_is_refused_as_an_exporter(install):
    install("acme-good", GOOD, exporters="good = acme_good:Good")
    with pytest.raises(ImportError, match="it gave a Good, which is no Exporter"):
        load_exporter("good")


def test_a_name_claimed_twice_names_both_distributions(install):
    install("acme-good", GOOD, providers="in-memory = acme_good:Good\ngood = acme_good:Good")
    with pytest.raises(ValueError, match="'in-memory' is claimed by acme-good and aioopenfeature"):
        load_provider("in-memory")
    assert load_provider("good").name == "Good"


def test_a_distribution_on_the_path_twice_is_not_its_own_rival(install):
    for site in ("system", "user"):
        install("acme-good", GOOD, providers="good = acme_good:Good", site=site)
    assert load_provider("good").name == "Good"


def test_malformed_entry_points_spoil_no_other_plugin(install):
    install("acme-bad", providers="a line with no equals sign")
    assert load_provider("in-memory").name == "In-Memory Provider"
    with pytest.raises(ValueError, match="The entry points of acme-bad cannot be read"):
        load_provider("bad")


def test_a_wrong_option_is_named():
    with pytest.raises(TypeError, match=r"unknown option 'flag' \(did you mean 'flags'\?\)"):
        load_provider("in-memory", flag={})
    with pytest.raises(TypeError, match="'file' of aioopenfeature needs the option 'directory'"):
        load_exporter("file")
    with pytest.raises(ValueError, match="kinds must be") as raised:
        load_exporter("file", directory="events", kinds=["clicks"])
    assert raised.value.__notes__ == ["Raised by the exporter plugin 'file' of aioopenfeature."]


def test_a_factory_may_return_a_provider_of_the_official_sdk(install):
    pytest.importorskip("openfeature.provider")
    install("acme", providers="noop = openfeature.provider.no_op_provider:NoOpProvider")
    assert repr(load_provider("noop")) == "<BridgedProvider of NoOpProvider>"


def test_the_listing_says_what_is_wrong_with_each_plugin(install):
    install("acme-bad", "1 / 0", exporters="bad = acme_bad:Bad")
    install("acme-good", GOOD, providers="good = acme_good:Good")
    good, bad = [p for p in installed_plugins() if p.distribution.startswith("acme")]
    assert good == InstalledPlugin("good", "aioopenfeature.providers", "acme-good", None)
    assert (bad.name, bad.group) == ("bad", "aioopenfeature.exporters")
    assert "ZeroDivisionError" in bad.error
