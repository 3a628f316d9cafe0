"""The built-in providers pass the contract, and each of its checks can fail."""

import json
import logging
import socket
import sqlite3
import time
from contextlib import contextmanager
from urllib.parse import unquote
from uuid import uuid4

import pytest
from anyio.lowlevel import checkpoint, current_token

from aioopenfeature import FlagResolutionDetails, FlagType, Provider, ProviderEvent
from aioopenfeature import providers as built_in
from aioopenfeature.errors import FlagNotFoundError, GeneralError, ProviderFatalError
from aioopenfeature.testing import _provider_contract, check_provider
from tests.support.http import HttpStub, Response

pytestmark = pytest.mark.anyio

FLAGS = {"on": True, "text": "blue", "count": 3, "ratio": 0.25, "object": {"a": [1, "x"]}}


def in_memory(*keys):
    flags = {key: built_in.InMemoryFlag("a", {"a": FLAGS[key]}) for key in keys or FLAGS}
    return built_in.InMemoryProvider(flags)


async def test_in_memory():
    await check_provider(in_memory(), FLAGS)


async def test_multi():
    children = {"first": in_memory("on", "text"), "second": in_memory()}
    await check_provider(built_in.MultiProvider(children), FLAGS)


async def test_file(tmp_path):
    pytest.importorskip("mmh3", reason="the `file` extra is missing")
    flags = {
        key: {"state": "ENABLED", "defaultVariant": "a", "variants": {"a": value}}
        for key, value in FLAGS.items()
    }
    (tmp_path / "flags.json").write_text(json.dumps({"flags": flags}))
    await check_provider(built_in.FileProvider(tmp_path / "flags.json"), FLAGS)
    children = {"file": built_in.FileProvider(tmp_path / "flags.json"), "memory": in_memory()}
    for provider in (*children.values(), built_in.MultiProvider(children)):
        await check_provider(provider, FLAGS, only=["resolve_all"])


async def test_one_for_the_official_sdk():
    official = pytest.importorskip("openfeature.provider.in_memory_provider")
    flags = {key: official.InMemoryFlag("a", {"a": value}) for key, value in FLAGS.items()}
    scalars = {key: value for key, value in FLAGS.items() if key != "object"}
    await check_provider(official.InMemoryProvider(flags), scalars)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["OFREPProvider", "GoFeatureFlagProvider"])
async def test_remote(name, no_authorities):
    pytest.importorskip("httpx2")

    def respond(request):
        key = unquote(request.path.partition("/flags/")[2])
        if key in FLAGS:
            return Response(200, {"key": key, "value": FLAGS[key], "variant": "a"})
        return Response(404, {"errorCode": "FLAG_NOT_FOUND"}) if key else Response(200, {})

    def read():
        posts = [one.json for one in stub.requests if one.path.endswith("collector")]
        return [(event["key"], event["userKey"]) for post in posts for event in post["events"]]

    @contextmanager
    def outage():
        stub.stop()
        yield
        stub.start()

    with HttpStub(respond) as stub:
        provider = getattr(built_in, name)(stub.url)
        tracks = name == "GoFeatureFlagProvider"
        await check_provider(provider, FLAGS, outage=outage, read=read if tracks else None)


class Sound(Provider):
    def __init__(self):
        self.is_down = False
        self.tracked = []

    @contextmanager
    def outage(self):
        self.is_down = True
        yield
        self.is_down = False

    async def resolve(self, flag_key, default_value, evaluation_context, flag_type):
        await checkpoint()
        if self.is_down:
            raise GeneralError("down")
        if flag_key not in FLAGS:
            raise FlagNotFoundError(flag_key)
        return FlagResolutionDetails(json.loads(json.dumps(FLAGS[flag_key])), variant="a")

    async def track(self, name, context, details):
        self.tracked.append((name, context.targeting_key))


class WrongValue(Sound):
    async def resolve(self, key, default, *rest):
        return FlagResolutionDetails(default)


class SharesObjects(Sound):
    shared = None

    async def resolve(self, key, *rest):
        self.shared = self.shared or json.loads(json.dumps(FLAGS))
        return FlagResolutionDetails(self.shared[key])


class ShiftingVariant(Sound):
    async def resolve(self, key, *rest):
        return FlagResolutionDetails((await super().resolve(key, *rest)).value, variant=uuid4().hex)


class KnowsNoMisses(Sound):
    async def resolve(self, key, default, *rest):
        if key not in FLAGS:
            return FlagResolutionDetails(default)
        return await super().resolve(key, default, *rest)


class UnescapedKey(Sound):
    async def resolve(self, key, *rest):
        return await super().resolve(key.partition("?")[0], *rest)


class Coerces(Sound):
    async def resolve(self, key, default, context, kind):
        return FlagResolutionDetails(str(FLAGS[key]) if kind is FlagType.STRING else FLAGS[key])


class NeedsAscii(Sound):
    async def resolve(self, key, default, context, kind):
        (context.targeting_key or "").encode("ascii")
        return await super().resolve(key, default, context, kind)


class KeepsTheCall(Sound):
    async def resolve(self, key, *rest):
        self.key = key
        await checkpoint()
        return await super().resolve(self.key, *rest)


class SwallowsAll(Sound):
    async def resolve(self, key, default, *rest):
        try:
            return await super().resolve(key, default, *rest)
        except BaseException:
            return FlagResolutionDetails(default)


class OpensOnce(Sound):
    async def shutdown(self):
        self.is_down = True


class FailsToClose(Sound):
    async def shutdown(self):
        raise RuntimeError("stuck")


class ClosesOnce(Sound):
    async def initialize(self, context):
        self.connection = object()

    async def shutdown(self):
        del self.connection


class KeepsItsLoop(Sound):
    async def initialize(self, context):
        if vars(self).setdefault("loop", current_token()) != current_token():
            raise RuntimeError("attached to a different loop")


class Blocks(Sound):
    async def resolve(self, *call):
        time.sleep(0)  # noqa: ASYNC251
        return await super().resolve(*call)


class LooksUpAHost(Sound):
    async def initialize(self, context):
        socket.getaddrinfo("localhost", 80)


class FromMemory(Sound):
    answers_from_memory = True

    async def resolve(self, key, *rest):
        self.look_up(key)
        if key not in FLAGS:
            raise FlagNotFoundError(key)
        return FlagResolutionDetails(json.loads(json.dumps(FLAGS[key])), variant="a")

    def look_up(self, key):
        pass


class TiedToAThread(FromMemory):
    """SQLite lets only the thread that made a connection use it."""

    async def initialize(self, context):
        self.database = sqlite3.connect(":memory:")

    async def shutdown(self):
        self.database.close()

    def look_up(self, key):
        self.database.execute("SELECT ?", [key])


class TiedAndUndeclared(TiedToAThread):
    answers_from_memory = None


class TiedAndDeclared(TiedToAThread):
    answers_from_memory = False


class BreaksItsPromise(Sound):
    answers_from_memory = True


class WaitsForNewUsers(FromMemory):
    answers_from_memory = True
    seen = frozenset({"user-1"})

    async def resolve(self, key, default, context, kind):
        if context.targeting_key not in self.seen:
            await checkpoint()
            self.seen |= {context.targeting_key}
        return await super().resolve(key, default, context, kind)


class FailsInTheBackground(Sound):
    async def run(self):
        raise RuntimeError("no poll")


class FailsToTrack(Sound):
    async def track(self, *event):
        raise RuntimeError("no")


class MergesTwins(Sound):
    async def track(self, *event):
        await super().track(*event)
        self.tracked = list(set(self.tracked))


class TracksTwice(Sound):
    async def track(self, *event):
        await super().track(*event)
        await super().track(*event)


class StaysInError(Sound):
    async def resolve(self, *call):
        if self.is_down:
            self.emit(ProviderEvent.PROVIDER_ERROR)
        return await super().resolve(*call)


class GivesUp(Sound):
    async def initialize(self, context):
        if self.is_down:
            raise ProviderFatalError("down")


async def check(provider, **options):
    options = {"read": lambda: provider.tracked, "outage": provider.outage, **options}
    await check_provider(provider, FLAGS, **options)


async def test_a_sound_provider_passes():
    await check(Sound())
    await check(KnowsNoMisses(), reports_missing=False)


@pytest.mark.parametrize("kind", [FromMemory, TiedAndDeclared])
async def test_a_provider_that_says_truly_where_it_can_run_passes(kind):
    await check(kind(), only=["sync_client"])


async def test_a_fault_is_known_by_its_code_and_not_by_its_words(monkeypatch):
    def reword(record):
        record.msg, record.args = "reworded", ()
        return True

    monkeypatch.setattr(logging.getLogger("aioopenfeature"), "filters", [reword])
    with pytest.raises(AssertionError, match="'values': reworded"):
        await check(FailsToClose(), only=["values"])


@pytest.mark.parametrize(
    ("kind", "name", "message"),
    [
        (WrongValue, "values", "'on' is False, not True"),
        (SharesObjects, "values", "asked again, 'object' is {}"),
        (KnowsNoMisses, "unknown_flag", "not the default with FLAG_NOT_FOUND"),
        (UnescapedKey, "unknown_flag", "'on\\?' gives True"),
        (Coerces, "wrong_type", "not TYPE_MISMATCH"),
        (NeedsAscii, "awkward_context", "GENERAL"),
        (KeepsTheCall, "concurrency", "among other calls"),
        (SwallowsAll, "cancellation", "swallows"),
        (OpensOnce, "reopening", "down"),
        (FailsToClose, "reopening", "failed to close"),
        (ClosesOnce, "reopening", "a second shutdown"),
        (KeepsItsLoop, "new_loop", "different loop"),
        (Blocks, "no_blocking", "sleep"),
        (LooksUpAHost, "no_blocking", "getaddrinfo"),
        (TiedToAThread, "sync_client", "same thread.*answers_from_memory = True promises"),
        (TiedAndUndeclared, "sync_client", "answers_from_memory = False"),
        (BreaksItsPromise, "sync_client", "answers_from_memory = True promises"),
        (WaitsForNewUsers, "sync_client", "answers_from_memory = True promises"),
        (FailsInTheBackground, "values", "no poll"),
        (FailsToTrack, "tracking", "50 events were not delivered"),
        (MergesTwins, "tracking", "25 tracked events are missing"),
        (TracksTwice, "tracking", "50 events are repeated"),
        (SwallowsAll, "outage", "with no error code"),
        (GivesUp, "outage_at_start", "fails the start"),
        (ShiftingVariant, "values", "has the variant"),
    ],
)
async def test_each_fault_is_caught(kind, name, message):
    with pytest.raises(AssertionError, match=f"fails the check '{name}': .*{message}"):
        await check(kind(), only=[name])


@pytest.mark.slow
async def test_a_provider_that_never_recovers(monkeypatch):
    monkeypatch.setattr(_provider_contract, "PATIENCE", 2.0)
    with pytest.raises(AssertionError, match=r"does not recover.*status is ERROR"):
        await check(StaysInError(), only=["outage"])


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        ({}, {}, "at least one flag"),
        ({"on": None}, {}, "must have a value"),
        (FLAGS, {"only": ["outage"]}, "only must name"),
        (FLAGS, {"read": list}, "neither track nor track_batch"),
    ],
)
async def test_mistakes(flags, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        await check_provider(in_memory(), flags, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda answers: {}, "is not among"),
        (lambda answers: list(answers), "is not among"),
        (lambda answers: {**answers, "text": answers["on"]}, "in the list, 'text' is True"),
        (lambda answers: {**answers, "on": FlagResolutionDetails(True)}, "variant and split"),
    ],
)
async def test_a_list_that_differs_from_the_single_answers(change, message):
    class Listing(built_in.InMemoryProvider):
        async def resolve_all(self, evaluation_context):
            return change(await super().resolve_all(evaluation_context))

    provider = Listing({k: built_in.InMemoryFlag("a", {"a": one}) for k, one in FLAGS.items()})
    with pytest.raises(AssertionError, match=f"'resolve_all'.*{message}"):
        await check_provider(provider, FLAGS)
