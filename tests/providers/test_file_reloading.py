"""FileProvider follows its file."""

import os
import shutil

import anyio
import pytest

from aioopenfeature import EvaluationContext, OpenFeature
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.providers import FileProvider
from tests.providers.flag_files import document, flag, save, serving
from tests.providers.support import Signals, client_of

pytest.importorskip("aioopenfeature.providers._file.formats")
pytestmark = pytest.mark.anyio


@pytest.fixture
def path(tmp_path):
    return tmp_path / "flags.json"


async def test_an_edit_names_the_flags_that_changed(path):
    shared = flag(targeting={"$ref": "rule"})
    before = {
        "$evaluators": {"rule": {"if": [True, "a"]}},
        "flags": {
            **dict.fromkeys(["same", "described", "edited", "removed"], flag()),
            "retyped": flag(variants={"a": 1}),
            "shared": shared,
        },
    }
    after = {
        "$evaluators": {"rule": {"if": [True, "b"]}},
        "flags": {
            "added": flag(),
            "same": flag(variants={"b": "B", "a": "A"}),
            "described": flag(description="New words"),
            "edited": flag(defaultVariant="b"),
            "retyped": flag(variants={"a": True}),
            "shared": shared,
        },
    }
    async with serving(path, before) as client:
        signals = Signals(client)
        save(path, after)
        changed = (await signals.next("CONFIGURATION_CHANGED")).flags_changed
        assert changed == ["added", "edited", "removed", "retyped", "shared"]
        assert await client.get_string_value("edited", "?") == "B"
        assert await client.get_string_value("removed", "?") == "?"


async def test_an_edit_in_place_that_keeps_the_size_and_time(path):
    async with serving(path, document()) as client:
        signals, was = Signals(client), path.stat()
        path.write_text(document(defaultVariant="b"))
        os.utime(path, ns=(was.st_atime_ns, was.st_mtime_ns))
        await signals.next("CONFIGURATION_CHANGED")
        assert await client.get_string_value("checkout", "?") == "B"


async def test_a_kubernetes_symlink_swap(tmp_path, path):
    def publish(version, variant):
        (tmp_path / version).mkdir()
        save(tmp_path / version / path.name, document(defaultVariant=variant))
        (tmp_path / "..data_tmp").symlink_to(version)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    publish("..0", "a")
    path.symlink_to(f"..data/{path.name}")
    async with client_of(FileProvider(path, poll_interval=0.01)) as client:
        signals = Signals(client)
        for number, variant in enumerate("ba"):
            publish(f"..{number + 1}", variant)
            shutil.rmtree(tmp_path / f"..{number}")
            assert (await signals.next("CONFIGURATION_CHANGED")).flags_changed == ["checkout"]
            assert await client.get_string_value("checkout", "?") == variant.upper()


@pytest.mark.parametrize("repaired", ["a", "b"])
@pytest.mark.parametrize(
    ("broken", "why"),
    [("{", "line 1"), ("", "empty"), ('{"flgs": {}}', "'flgs'"), (None, "No such file")],
)
async def test_a_broken_edit_keeps_the_last_good_flags(path, caplog, broken, why, repaired):
    async with serving(path, document()) as client:
        signals = Signals(client)
        await signals.next("READY")
        path.unlink() if broken is None else save(path, broken)
        assert why in (await signals.next("STALE")).message
        assert client.get_provider_status() == "STALE"
        assert await client.get_string_value("checkout", "?") == "A"

        save(path, document(defaultVariant=repaired))
        await signals.next("READY")
        assert await client.get_string_value("checkout", "?") == repaired.upper()
    assert sum(why in message for message in caplog.messages) == 1


async def test_a_relative_path_stays_put_and_a_restart_reads_it_again(path, monkeypatch):
    monkeypatch.chdir(save(path, document()).parent)
    api = OpenFeature(FileProvider(path.name, poll_interval=0))
    monkeypatch.chdir("..")
    for variant in "ab":
        save(path, document(defaultVariant=variant))
        async with api:
            assert await api.get_client().get_string_value("checkout", "?") == variant.upper()
    save(path, "{")
    with pytest.raises(ProviderFatalError, match="line 1"):
        await api.start()


async def test_without_polling_there_is_no_background_work(path):
    with anyio.fail_after(60):
        await FileProvider(path, poll_interval=0).run()


async def test_initialising_again_as_a_forked_child_does_keeps_the_last_good_flags(path):
    provider = FileProvider(save(path, document()))
    await provider.initialize(EvaluationContext())
    save(path, "{")
    await provider.initialize(EvaluationContext())
    assert (await provider.resolve_string_details("checkout", "?")).value == "A"


async def test_loading_makes_no_blocking_call_on_the_loop(path):
    blockbuster = pytest.importorskip("blockbuster")
    provider = FileProvider(save(path, document()), poll_interval=0.01)
    with blockbuster.blockbuster_ctx("aioopenfeature.providers"):
        async with client_of(provider) as client:
            signals = Signals(client)
            save(path, document(defaultVariant="b"))
            await signals.next("CONFIGURATION_CHANGED")
