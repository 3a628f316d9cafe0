"""Which thread a sync caller's provider is asked in."""

import asyncio
import sqlite3
import threading

import anyio
import pytest

from aioopenfeature import ErrorCode, FlagResolutionDetails, OpenFeature, Provider
from aioopenfeature.errors import FlagNotFoundError
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider, MultiProvider
from tests.support.sinks import warnings


async def this_thread():
    return FlagResolutionDetails(threading.get_ident())


class NoAwait(Provider):
    async def resolve(self, key, default, context, kind):
        return FlagResolutionDetails(threading.get_ident())


class Awaits(Provider):
    async def resolve(self, key, default, context, kind):
        return await this_thread()


class Promises(Awaits):
    answers_from_memory = True


class Forbids(NoAwait):
    answers_from_memory = False


class PromisesInItsConstructor(Awaits):
    def __init__(self):
        self.answers_from_memory = True


class InheritsThePromise(Promises):
    name = "child"


class OverridesThePromise(Promises):
    async def resolve(self, key, default, context, kind):
        await anyio.lowlevel.checkpoint()
        return await this_thread()


class OverridesOneType(Promises):
    async def resolve_integer_details(self, key, default, context=None):
        await anyio.lowlevel.checkpoint()
        return await this_thread()


class OverridesABuiltIn(InMemoryProvider):
    resolve = OverridesThePromise.resolve


class PromisesAgain(Promises):
    answers_from_memory = True

    async def resolve(self, key, default, context, kind):
        return await this_thread()


@pytest.mark.parametrize(
    ("kind", "is_in_callers_thread"),
    [
        (NoAwait, True),
        (Awaits, False),
        (Promises, True),
        (Forbids, False),
        (PromisesInItsConstructor, True),
        (InheritsThePromise, True),
        (OverridesThePromise, False),
        (OverridesOneType, False),
        (OverridesABuiltIn, False),
        (PromisesAgain, True),
    ],
)
@pytest.mark.parametrize("is_child", [False, True])
def test_the_promise_decides_the_thread(kind, is_in_callers_thread, is_child):
    with OpenFeature(MultiProvider([kind()]) if is_child else kind()) as api:
        details = api.get_sync_client().get_integer_details("flag", 0)
    assert details.error_code is None
    assert (details.value == threading.get_ident()) is is_in_callers_thread


def test_false_keeps_a_provider_off_other_loops_too():
    with OpenFeature(Forbids()) as api:
        thread = asyncio.run(api.get_client().get_integer_value("flag", 0))
    assert thread not in (0, threading.get_ident())


class Database(Provider):
    """SQLite refuses to be used in any thread but the one that connected."""

    def __init__(self):
        self.threads = []

    async def initialize(self, context):
        self.db = sqlite3.connect(":memory:")

    async def shutdown(self):
        self.db.close()

    async def resolve(self, key, default, context, kind):
        self.threads.append(threading.get_ident())
        if key == "missing":
            raise FlagNotFoundError(key)
        return FlagResolutionDetails(self.db.execute("select 7").fetchone()[0])

    async def resolve_all(self, context):
        return {"flag": FlagResolutionDetails(self.db.execute("select 7").fetchone()[0])}


@pytest.mark.parametrize("is_child", [False, True])
def test_a_provider_that_needs_its_loop_moves_there_and_stays(is_child, caplog):
    provider = database = Database()
    if is_child:  # Were its failure to count, the second child's answer would win.
        other = InMemoryProvider({"flag": InMemoryFlag("one", {"one": 1})})
        provider = MultiProvider([database, other], "first-successful")
    with OpenFeature(provider) as api:
        client = api.get_sync_client()
        assert [client.get_integer_value("flag", 0) for _ in range(3)] == [7, 7, 7]
    assert database.threads.count(threading.get_ident()) == 1
    [warning] = warnings(caplog)
    assert "answers_from_memory" in warning


def test_a_listing_moves_to_the_loop_too():
    with OpenFeature(Database()) as api:
        assert api.get_sync_client().get_all_details()["flag"].value == 7


def test_a_child_that_has_moved_takes_its_composite_along():
    with OpenFeature(MultiProvider([Database(), NoAwait()], "first-successful")) as api:
        client = api.get_sync_client()
        assert client.get_integer_value("flag", 0) == 7
        # Only a call that is made on the loop as a whole can follow the provider to the next loop.
        assert client.get_integer_value("missing", 0) not in (0, 7, threading.get_ident())


@pytest.mark.anyio
@pytest.mark.parametrize("is_child", [False, True])
async def test_a_provider_that_has_moved_still_answers_on_the_loops_own_thread(is_child):
    async with OpenFeature(MultiProvider([Database()]) if is_child else Database()) as api:
        client = api.get_sync_client()
        assert await anyio.to_thread.run_sync(client.get_integer_value, "flag", 0) == 7
        assert client.get_integer_value("flag", 0) == 7


@pytest.mark.parametrize(
    ("error", "code", "calls"),
    [(FlagNotFoundError("no"), ErrorCode.FLAG_NOT_FOUND, 1), (KeyError(), ErrorCode.GENERAL, 2)],
)
def test_a_provider_that_fails_anywhere_stays_in_the_callers_thread(error, code, calls):
    threads = []

    class Failing(Provider):
        async def resolve(self, key, default, context, kind):
            threads.append(threading.get_ident())
            if key == "bad":
                raise error
            return FlagResolutionDetails(threads[-1])

    with OpenFeature(Failing()) as api:
        client = api.get_sync_client()
        assert client.get_integer_details("bad", 0).error_code == code
        assert len(threads) == calls
        assert client.get_integer_value("good", 0) == threading.get_ident()
