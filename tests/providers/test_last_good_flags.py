"""The last good flags: in the cache, across event loops and forks, and in `health()`."""

import json
import os
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

from aioopenfeature import OpenFeature, Provider, ProviderEvent
from aioopenfeature.errors import ProviderFatalError
from aioopenfeature.providers import (
    FileProvider,
    GoFeatureFlagProvider,
    InMemoryFlag,
    InMemoryProvider,
    MultiProvider,
)
from tests.providers.flag_files import document, flag, health, refusal, running, save, served
from tests.providers.support import RelayStub, Signals
from tests.support.pages import run

pytest.importorskip("aioopenfeature.providers._file.formats")
pytestmark = pytest.mark.anyio

#: A cache of format 1, for the file below. The sample never changes.
SAMPLE = Path(__file__).with_name("released_caches") / "format-1"
SAMPLES_SOURCE = "/nonexistent/shop/flags.yaml"
BROKEN = document(targetting={})
RELAYED = {"checkout": {"variations": {"a": "A"}, "defaultRule": {"variation": "a"}}}


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "flags.json", document())


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "var" / "flags.cache"


async def start_and_stop(provider):
    async with running(provider) as api:
        return health(api)


@pytest.mark.parametrize("as_child", [False, True])
async def test_a_restart_after_a_broken_edit_serves_the_cache(path, cache, as_child):
    def provider():
        own = FileProvider(path, cache=cache, poll_interval=0.01)
        return MultiProvider({"file": own}) if as_child else own

    before = await start_and_stop(provider())
    save(path, BROKEN)
    async with running(provider()) as api:
        after, signals = health(api), Signals(api.get_client())
        assert "'targetting'" in after["error"]
        assert after == before | {"status": "STALE", "error": after["error"]}
        assert await served(api) == "A"
        save(path, document(defaultVariant="b"))
        assert (await signals.next("CONFIGURATION_CHANGED")).flags_changed == ["checkout"]
        assert (await served(api), health(api)["status"]) == ("B", "READY")


async def test_without_a_cache_the_refusal_says_what_to_do(path):
    message = await refusal(save(path, BROKEN))
    assert "`aioopenfeature check`" in message
    assert "strict=False" in message


async def test_the_cache_is_private_and_has_only_good_flags(path, cache):
    async with running(FileProvider(path, cache=cache, poll_interval=0.01)) as api:
        save(path, BROKEN)
        await Signals(api.get_client()).next("STALE")
    assert cache.read_text().partition("\n")[2] == document()
    assert [stat.S_IMODE(one.stat().st_mode) for one in (cache, cache.parent)] == [0o600, 0o700]
    assert os.listdir(cache.parent) == [cache.name]


async def test_the_sample_of_format_1_is_served(cache):
    cache.parent.mkdir()
    cache.write_bytes(SAMPLE.read_bytes())
    async with running(FileProvider(SAMPLES_SOURCE, cache=cache)) as api:
        assert await served(api) == "Grüß"
        assert health(api)["updated"] == "2026-03-01T09:30:00+00:00"


DAMAGES = {
    "cut": (lambda data: data[:-9], "damaged"),
    "edited": (lambda data: data.replace(b'"A"', b'"Z"'), "damaged"),
    "empty": (lambda data: b"", "damaged"),
    "binary": (lambda data: b"\xff" * 9999, "damaged"),
    "newer": (lambda data: b'{"format":2}\n', "format 2"),
    "foreign": (lambda data: SAMPLE.read_bytes(), "another source"),
}


@pytest.mark.parametrize(("damage", "why"), DAMAGES.values(), ids=DAMAGES)
async def test_an_unfit_cache_is_ignored_and_then_replaced(path, cache, caplog, damage, why):
    await start_and_stop(FileProvider(path, cache=cache))
    cache.write_bytes(damage(cache.read_bytes()))
    assert "'targetting'" in await refusal(save(path, BROKEN), cache=cache)
    assert [line for line in caplog.messages if why in line and f"{cache} is ignored" in line]
    await start_and_stop(FileProvider(save(path, document()), cache=cache))
    assert (await start_and_stop(FileProvider(save(path, BROKEN), cache=cache)))[
        "status"
    ] == "STALE"


async def test_another_users_cache_is_ignored(path, cache, caplog, monkeypatch):
    await start_and_stop(FileProvider(path, cache=cache))
    if os.geteuid() == 0:
        os.chown(cache, 4321, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 4321)
    await refusal(save(path, BROKEN), cache=cache)
    assert "belongs to another user" in caplog.text


async def test_a_failed_write_leaves_the_old_cache_whole(path, cache, caplog, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    await start_and_stop(FileProvider(path, cache=cache))
    before = cache.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    async with running(FileProvider(save(path, document(defaultVariant="b")), cache=cache)) as api:
        assert (await served(api), health(api)["status"]) == ("B", "READY")
    assert (cache.read_bytes(), os.listdir(cache.parent)) == (before, [cache.name])
    assert "cannot be written: No space left" in caplog.text


def test_workers_share_a_cache_while_the_file_changes(path, cache, caplog):
    def worker(number):
        scratch = path.with_name(f"edit-{number}")
        scratch.write_text(document(description="x" * 10_000 * number))
        scratch.replace(path)
        return anyio.run(start_and_stop, FileProvider(path, cache=cache))["digest"]

    with ThreadPoolExecutor(6) as threads:
        assert len(set(threads.map(worker, range(30)))) == 1
    assert (caplog.messages, os.listdir(cache.parent)) == ([], [cache.name])


@pytest.mark.parametrize("poll_interval", [0, 3600])
async def test_a_start_with_a_cache_does_not_wait_out_a_slow_server(
    site, cache, monkeypatch, poll_interval
):
    await start_and_stop(FileProvider(site.url, cache=cache))
    monkeypatch.setattr("aioopenfeature.providers._polling.live_flags._CACHED_START_SECONDS", 0.05)
    released, respond = threading.Event(), site.respond
    site.respond = lambda request: released.wait(60) and respond(request)
    async with running(FileProvider(site.url, cache=cache, poll_interval=poll_interval)) as api:
        assert (await served(api), health(api)["status"]) == ("A", "STALE")
        signals = Signals(api.get_client())
        site.content = document(defaultVariant="b")
        released.set()
        await signals.next("CONFIGURATION_CHANGED")
        assert (await served(api), health(api)["status"]) == ("B", "READY")


async def test_a_start_waits_for_the_server_if_the_cached_flags_are_refused(
    site, cache, monkeypatch, caplog
):
    site.content = BROKEN
    await start_and_stop(FileProvider(site.url, cache=cache, strict=False))
    monkeypatch.setattr("aioopenfeature.providers._polling.live_flags._CACHED_START_SECONDS", 0)
    site.content = document()
    found = await start_and_stop(FileProvider(site.url, cache=cache, poll_interval=0))
    assert found["status"] == "READY"
    assert f"{cache} is ignored" in caplog.text


@pytest.mark.parametrize("content", [document(), json.dumps(RELAYED)])
async def test_a_flag_file_that_is_given_as_the_cache_is_not_overwritten(path, caplog, content):
    fallback = save(path.with_name("fallback.json"), content)
    assert (await start_and_stop(FileProvider(path, cache=fallback)))["status"] == "READY"
    assert fallback.read_text() == content
    assert "it looks like a flag file" in caplog.text


async def test_a_urls_query_tells_sources_apart_and_its_password_does_not(site, cache):
    def provider(password, stage):
        return FileProvider(site.url.replace("//", f"//u:{password}@") + f"?{stage}", cache=cache)

    await start_and_stop(provider("old", "live"))
    site.answer = 403
    assert (await start_and_stop(provider("new", "live")))["status"] == "STALE"
    with pytest.raises(ProviderFatalError):
        await start_and_stop(provider("old", "test"))


@pytest.mark.usefixtures("no_authorities")
@pytest.mark.parametrize("trouble", ["down", "no flags", "refusing"])
async def test_a_relays_cache(cache, caplog, trouble):
    def provider(key="hush"):
        return GoFeatureFlagProvider(relay.url, key, in_process=True, cache=cache)

    with RelayStub(RELAYED) as relay:
        before = await start_and_stop(provider())
        relay.configuration = {}
        if trouble == "down":
            relay.stop()
        elif trouble == "refusing":
            relay.respond = lambda _: 401
        async with running(provider()) as api:
            assert (await served(api), health(api)["status"]) == ("A", "STALE")
            assert health(api)["digest"] == before["digest"]
        relay.stop()
        assert (await start_and_stop(provider("another set's")))["status"] == "ERROR"
    assert "another source" in caplog.text
    assert "hush" not in cache.read_text()
    with pytest.raises(ValueError, match="cache needs in_process=True"):
        GoFeatureFlagProvider(relay.url, cache=cache)


@pytest.mark.parametrize("poll_interval", [0, 1])
def test_loops_that_come_and_go_keep_an_unchanged_file(path, built, anyio_backend, poll_interval):
    api = running(FileProvider(path, poll_interval=poll_interval))
    assert [anyio.run(served, api, backend=anyio_backend) for _ in range(3)] == ["A"] * 3
    assert built == ["checkout"]
    save(path, document(defaultVariant="b"))
    assert anyio.run(served, api, backend=anyio_backend) == "B"


def test_a_new_loop_after_a_broken_edit_has_the_last_good_flags(path):
    async def job():
        return await served(api), health(api)["status"]

    api = running(FileProvider(path))
    assert anyio.run(job) == ("A", "READY")
    save(path, BROKEN)
    assert [anyio.run(job), anyio.run(job)] == [("A", "STALE")] * 2


async def test_an_evaluation_that_a_loops_end_overtakes_still_has_the_flags(path):
    await start_and_stop(provider := FileProvider(path))
    assert (await provider.resolve_string_details("checkout", "?")).value == "A"


FORKING = """
import os, pathlib, sys
from aioopenfeature import OpenFeature
from aioopenfeature.providers import FileProvider

api = OpenFeature(FileProvider("flags.json", poll_interval=int(sys.argv[1])), startup_timeout=60)
assert api.get_sync_client().get_string_value("checkout", "?") == "A"
pathlib.Path("flags.json").write_text("{")
if os.fork() == 0:
    value = api.get_sync_client().get_string_value("checkout", "?")
    print("child:", value, api.health()["providers"]["provider"]["digest"], flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.slow
@pytest.mark.parametrize("poll_interval", ["0", "1"])
def test_a_forked_child_keeps_its_parents_flags_and_their_digest(path, poll_interval):
    digest = anyio.run(start_and_stop, FileProvider(path))["digest"]
    assert f"child: A {digest}" in run([sys.executable, "-c", FORKING, poll_interval], path.parent)


async def test_an_edit_reads_only_the_flags_whose_text_changed(path, built):
    flags = {key: flag() for key in "abc"}
    async with running(FileProvider(save(path, {"flags": flags}), poll_interval=0.01)) as api:
        save(path, {"flags": flags | {"b": flag(defaultVariant="b")}})
        await Signals(api.get_client()).next("CONFIGURATION_CHANGED")
    assert built == ["a", "b", "c", "b"]


async def test_shared_rules_count_towards_the_limit_in_flags_that_are_not_read_again(path):
    def content(count):
        flags = {f"flag-{n}": flag(targeting={"$ref": "long"}) for n in range(count)}
        return {"$evaluators": {"long": {"if": ["x" * 2**20, "a"]}}, "flags": flags}

    async with running(FileProvider(save(path, content(15)), poll_interval=0.01)) as api:
        save(path, content(16))
        assert "limit of 16 MB" in (await Signals(api.get_client()).next("STALE")).message


async def test_yaml_is_parsed_once_in_either_format(tmp_path, monkeypatch):
    yaml = pytest.importorskip("yaml")
    parses, parse = [], yaml.parse
    monkeypatch.setattr(yaml, "parse", lambda *given: parses.append(1) or parse(*given))
    for content in (document(), json.dumps(RELAYED)):
        await start_and_stop(FileProvider(save(tmp_path / "flags.yaml", content)))
    assert len(parses) == 2


async def test_equal_flags_have_one_digest_however_they_are_written(tmp_path):
    async def digest(name, content):
        return (await start_and_stop(FileProvider(save(tmp_path / name, content))))["digest"]

    first = await digest("a.json", {"flags": {"x": flag(), "y": flag()}})
    written = "{defaultVariant: a, variants: {b: B, a: A}, state: ENABLED, description: Hi}"
    assert await digest("b.yaml", f"# Ours\nflags:\n  y: {written}\n  x: {written}") == first
    assert await digest("c.json", {"flags": {"x": flag(), "z": flag()}}) != first


async def test_in_memory_flags_have_a_digest_too():
    def flags(default):
        return {"checkout": InMemoryFlag(default, {"a": {1, 2}, "b": [object()]})}

    provider = InMemoryProvider(flags("a"))
    first = await start_and_stop(provider)
    provider.update_flags(flags("b"))
    second = await start_and_stop(provider)
    assert second["digest"] == (await start_and_stop(InMemoryProvider(flags("b"))))["digest"]
    assert (second["digest"] != first["digest"], second["updated"] > first["updated"]) == (1, 1)


async def test_health_says_why_any_provider_is_not_ready_without_its_secrets():
    class Vendor(Provider):
        async def initialize(self, context):
            pass

        async def resolve(self, *question):
            raise NotImplementedError

    api = OpenFeature(vendor := Vendor())
    assert health(api) == {
        "name": "Vendor",
        "status": "NOT_READY",
        "error": "it has not finished starting",
    }
    async with api:
        vendor.emit(ProviderEvent.PROVIDER_ERROR, message="https://u:hush@flags.test/hush is down")
        assert health(api)["error"] == "https://flags.test is down"
    assert health(api)["error"] == "the instance is stopped"
