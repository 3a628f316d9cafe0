"""`max_concurrency="auto"`, and the warning that names it. All times are on virtual clocks."""

import asyncio
import random
import selectors
import threading

import anyio
import pytest

from aioopenfeature import Delivery, Exporter, OpenFeature, Provider
from aioopenfeature.errors import PermanentError, RetryableError
from tests.support.backlog import growth_warnings, outrun_a_blocking_track
from tests.support.sinks import FOR_EVER, counts, eventually, on_mock_clock, track

CALL = 0.05


class Service:
    """What answers a sink's calls. A test changes `answer` to change how it behaves."""

    def __init__(self, pool=None):
        self.answer = self.promptly
        self.pool = anyio.Semaphore(pool or 10**6)
        self.in_flight = 0
        #: For each call: when it began, and how many were then in flight, itself included.
        self.calls = []

    async def promptly(self):
        async with self.pool:
            await anyio.sleep(CALL)

    async def call(self):
        self.in_flight += 1
        self.calls.append((anyio.current_time(), self.in_flight))
        try:
            await self.answer()
        finally:
            self.in_flight -= 1

    def most_in_flight(self, since_call=0):
        return max(in_flight for _, in_flight in self.calls[since_call:])

    async def until_in_flight(self, count):
        with anyio.fail_after(30):
            while self.in_flight < count:  # noqa: ASYNC110
                await anyio.sleep(CALL / 7)


class Remote(Provider):
    def __init__(self, service):
        self.service = service

    async def resolve(self, *_):
        raise NotImplementedError

    async def track(self, name, context, details):
        await self.service.call()


class Warehouse(Exporter):
    name = "store"
    default_delivery = Delivery(batch_size=1)

    def __init__(self, service, cap=None):
        self.service, self.max_concurrency = service, cap

    async def export(self, events):
        await self.service.call()


def instance(sink, max_concurrency="auto", **settings):
    delivery = Delivery(max_concurrency=max_concurrency, **settings)
    if isinstance(sink, Exporter):
        return OpenFeature(exporters=[sink], delivery=delivery, shutdown_timeout=0)
    return OpenFeature(sink, delivery=delivery, shutdown_timeout=0)


async def deliver(api, count):
    """Track some events, and give the seconds until the sink has had them all."""
    began = anyio.current_time()
    await track(api, *range(count))
    await api.flush(FOR_EVER)
    return anyio.current_time() - began


async def feed(api, per_second, seconds):
    for _ in range(seconds * 10):
        await track(api, *range(per_second // 10))
        await anyio.sleep(0.1)


# It grows.


async def check_that_it_grows():
    async with instance(Remote(service := Service())) as api:
        seconds = await deliver(api, 16_000)
        assert counts(api, "provider") == (16_000, 0, 0, 0)
    assert service.most_in_flight() == 1024
    assert 16_000 / seconds > 10 * 64 / CALL


@on_mock_clock
async def test_a_slow_provider_gets_over_ten_times_the_default_rate_on_trio():
    await check_that_it_grows()


class JumpingLoop(asyncio.SelectorEventLoop):
    """An asyncio loop whose clock jumps to the next timer instead of waiting for it."""

    def __init__(self):
        self.now = 0.0
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                ready = super().select(None if timeout is None else 0)
                if not ready:
                    loop.now += timeout
                return ready

        super().__init__(Selector())

    def time(self):
        return self.now


def test_a_slow_provider_gets_over_ten_times_the_default_rate_on_asyncio():
    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        runner.run(check_that_it_grows())


@on_mock_clock
async def test_the_default_stays_at_64():
    async with OpenFeature(Remote(service := Service())) as api:
        assert await deliver(api, 640) == pytest.approx(10 * CALL)
    assert service.most_in_flight() == 64


@on_mock_clock
async def test_calls_of_uneven_length_do_not_keep_it_from_growing():
    service, lengths = Service(), random.Random(1)
    service.answer = lambda: anyio.sleep(round(CALL * lengths.lognormvariate(0, 0.7), 2))
    async with instance(Remote(service)) as api:
        await deliver(api, 6000)
    assert service.most_in_flight() == 1024


@on_mock_clock
async def test_it_does_not_grow_while_no_event_waits():
    async with instance(Remote(service := Service())) as api:
        await feed(api, 500, seconds=2)
        await track(api, *range(500))
        await anyio.sleep(CALL / 2)
        assert service.in_flight == 64


@on_mock_clock
async def test_it_starts_again_from_64_after_an_idle_spell():
    async with instance(Remote(service := Service())) as api:
        await deliver(api, 1000)
        assert service.most_in_flight() > 128
        await anyio.sleep(5)
        await track(api, *range(500))
        await anyio.sleep(CALL / 2)
        assert service.in_flight == 64


# It grows only while that makes the sink faster.


@pytest.mark.parametrize("timeout", [1, 2.2, 4.1, 10])
def test_a_provider_with_a_pool_of_four_loses_nothing(timeout):
    @on_mock_clock
    async def check():
        async with instance(Remote(service := Service(pool=4)), timeout=timeout) as api:
            assert await deliver(api, 1000) == pytest.approx(1000 / 4 * CALL)
            assert counts(api, "provider") == (1000, 0, 0, 0)
        assert service.most_in_flight() <= 128

    check()


@on_mock_clock
async def test_it_settles_near_the_size_of_a_larger_pool():
    async with instance(Remote(service := Service(pool=256))) as api:
        await deliver(api, 8000)
    assert service.most_in_flight() == 512  # It had to try that, to learn that it is no faster.
    assert sum(in_flight <= 256 for _, in_flight in service.calls) > 5000


@on_mock_clock
async def test_a_queue_that_is_still_filling_does_not_pass_for_a_gain():
    service, lengths = Service(pool=300), random.Random(1)

    async def answer():
        async with service.pool:
            await anyio.sleep(round(lengths.uniform(0.9, 1.1), 2))

    service.answer = answer
    async with instance(Remote(service)) as api:
        await deliver(api, 5000)
    assert service.most_in_flight() == 512  # That gains too little, so 1,024 is never tried.


@on_mock_clock
async def test_one_failure_is_not_paid_for_by_the_long_rest_of_a_higher_number():
    service = Service(pool=128)

    async def answer():
        async with service.pool:
            await anyio.sleep(1)

    async def fail_once():
        service.answer = answer
        raise ValueError("a mishap")

    service.answer = answer
    async with instance(Remote(service)) as api:
        await track(api, *range(17_000))
        for _ in range(8):  # Each try of 256 calls doubles the rest before the next.
            await service.until_in_flight(256)
            await anyio.sleep(5.5)
        assert service.in_flight == 128
        service.answer = fail_once
        await anyio.sleep(8)
        assert counts(api, "provider")[2] == 1
        assert service.in_flight == 128


@on_mock_clock
async def test_a_number_of_calls_that_fails_is_tried_ever_more_rarely():
    service, refused_at = Service(), set()

    async def refuse_over_100():
        if service.in_flight > 100:
            refused_at.add(round(anyio.current_time(), 3))
            raise RuntimeError("too many connections")
        await anyio.sleep(1)

    service.answer = refuse_over_100
    async with instance(Remote(service)) as api:
        seconds = await deliver(api, 5000)
        # Each try of 128 calls loses at most those that are over the provider's limit.
        assert counts(api, "provider")[2] <= 28 * len(refused_at)
    times = sorted(refused_at)
    assert seconds > 60
    assert times[-1] - times[-2] > 4 * (times[1] - times[0])


# It comes back.


@pytest.mark.parametrize("slow_call", [4 * CALL, 5])
def test_it_comes_back_at_once_when_calls_slow(slow_call):
    @on_mock_clock
    async def check():
        async with instance(Remote(service := Service())) as api:
            await track(api, *range(5000))
            await service.until_in_flight(1024)
            service.answer = lambda: anyio.sleep(slow_call)
            # The calls in flight end, and the slow ones that follow them end too.
            await anyio.sleep(CALL + 1.5 * slow_call)
            assert 0 < service.in_flight <= 64
            await api.flush(FOR_EVER)
            assert counts(api, "provider") == (5000, 0, 0, 0)

    check()


@on_mock_clock
async def test_a_sink_that_loses_most_of_its_capacity_gets_no_more_than_it_can_answer():
    async with instance(Remote(service := Service())) as api:
        await track(api, *range(6000))
        await service.until_in_flight(1024)
        service.pool = anyio.Semaphore(8)
        await api.flush(FOR_EVER)
        assert counts(api, "provider") == (6000, 0, 0, 0)
    assert service.most_in_flight(since_call=-500) <= 128


@on_mock_clock
async def test_a_provider_that_hangs_loses_no_more_than_its_calls_in_flight():
    async with instance(Remote(service := Service())) as api:
        await track(api, *range(5000))
        await service.until_in_flight(1024)
        service.answer = anyio.sleep_forever
        await anyio.sleep(5)
        hung, calls_before = service.in_flight, len(service.calls)
        service.answer = service.promptly
        await api.flush(FOR_EVER)
        assert hung == 1024
        assert counts(api, "provider") == (5000 - hung, 0, hung, 0)
    assert max(in_flight for _, in_flight in service.calls[calls_before:][:100]) <= 64


@on_mock_clock
async def test_a_hang_that_lasts_costs_only_its_probes_after_that():
    async with instance(Remote(service := Service())) as api:
        await track(api, *range(5000))
        await service.until_in_flight(1024)
        service.answer = anyio.sleep_forever
        await anyio.sleep(60)
        assert 1024 < counts(api, "provider")[2] <= 1024 + 5
        assert service.in_flight <= 1


@on_mock_clock
async def test_a_hang_is_not_sent_all_the_calls_that_the_limit_would_allow():
    async with instance(Remote(service := Service())) as api:
        await deliver(api, 4000)
        assert service.most_in_flight() == 1024
        service.answer = anyio.sleep_forever
        await feed(api, 1000, seconds=3)
        assert service.in_flight == 200  # Those of the moments before the silence was plain.


@on_mock_clock
async def test_after_failures_the_retries_keep_to_the_lower_limit():
    async def fail():
        await anyio.sleep(CALL)
        raise RetryableError

    async with instance(Warehouse(service := Service())) as api:
        await track(api, *range(6000))
        await service.until_in_flight(1024)
        service.answer = fail
        await anyio.sleep(1)
        service.answer, calls_before = service.promptly, len(service.calls)
        await api.flush(FOR_EVER)
        assert counts(api) == (6000, 0, 0, 0)
    assert max(in_flight for _, in_flight in service.calls[calls_before:][:100]) == 64
    assert service.most_in_flight(since_call=calls_before) > 64  # It grows again.


@on_mock_clock
async def test_a_rare_failure_leaves_it_well_above_the_default():
    service = Service()

    async def fail_now_and_then():
        is_unlucky = len(service.calls) % 1000 == 0
        await anyio.sleep(CALL)
        if is_unlucky:
            raise ValueError("a bad event")

    service.answer = fail_now_and_then
    async with instance(Remote(service)) as api:
        assert 8000 / await deliver(api, 8000) > 2 * 64 / CALL


@on_mock_clock
async def test_a_few_bad_events_do_not_hold_it_back():
    service = Service()

    async def refuse_one_in_50():
        is_bad = len(service.calls) % 50 == 0
        await anyio.sleep(CALL)
        if is_bad:
            raise PermanentError("a bad event")

    service.answer = refuse_one_in_50
    async with instance(Remote(service)) as api:
        await deliver(api, 4000)
        assert counts(api, "provider") == (3920, 0, 80, 0)
    assert service.most_in_flight() == 1024


@on_mock_clock
async def test_it_comes_back_for_a_provider_that_blames_the_events_for_its_overload():
    service = Service()

    async def refuse_over_100():
        if service.in_flight > 100:
            raise PermanentError("too many connections")
        await anyio.sleep(CALL)

    service.answer = refuse_over_100
    async with instance(Remote(service)) as api:
        await deliver(api, 2000)
        assert 0 < counts(api, "provider")[2] < 200


# With the other settings.


@pytest.mark.parametrize(("cap", "most"), [(1, 1), (8, 8), (200, 200), (5000, 1024), (None, 1024)])
def test_an_exporter_keeps_its_cap_and_is_told_a_number(cap, most):
    @on_mock_clock
    async def check():
        async with instance(exporter := Warehouse(Service(), cap)) as api:
            await deliver(api, 4 * most)
        assert exporter.service.most_in_flight() == most
        assert exporter.effective_delivery.max_concurrency == most

    check()


@pytest.mark.anyio
async def test_a_plain_def_keeps_64_threads():
    threads, may_answer = set(), threading.Semaphore(0)

    class Blocking(Remote):
        def track(self, name, context, details):
            threads.add(threading.get_ident())
            may_answer.acquire()

    delivery = Delivery(max_concurrency="auto", timeout=FOR_EVER)
    async with OpenFeature(Blocking(None), delivery=delivery) as api:
        await track(api, *range(1000))
        await eventually(lambda: len(threads) == 64)
        may_answer.release(500)  # These are quick answers, while other events wait.
        await eventually(lambda: counts(api, "provider")[0] == 500)
        may_answer.release(500)
        assert await api.flush(FOR_EVER)
    assert len(threads) == 64


def test_it_grows_for_a_spooled_backlog(tmp_path):
    import trio.testing

    async def main():
        service = Service()
        delivery = Delivery(max_concurrency="auto", spool=tmp_path, timeout=FOR_EVER)
        async with OpenFeature(Remote(service), delivery=delivery) as api:
            await track(api, *range(4000))
            assert await api.persist()
            # The clock stands still while the spool's thread works, and moves only here.
            while counts(api, "provider")[0] < 4000:
                await trio.testing.wait_all_tasks_blocked(cushion=0.05)
                clock.jump(CALL)
            assert counts(api, "provider") == (4000, 0, 0, 0)
        assert service.most_in_flight() > 128

    clock = trio.testing.MockClock()
    trio.run(main, clock=clock)


@pytest.mark.parametrize("text", ['"auto"', '"${CALLS}"'])
def test_the_toml_file_can_ask_for_it(tmp_path, monkeypatch, text):
    monkeypatch.setenv("CALLS", "auto")
    (path := tmp_path / "aioopenfeature.toml").write_text(f"[delivery]\nmax_concurrency = {text}\n")

    @on_mock_clock
    async def check():
        async with OpenFeature.from_config(path) as api:
            await api.set_provider(Remote(service := Service()))
            await deliver(api, 1000)
        assert service.most_in_flight() > 128

    check()


@pytest.mark.parametrize("value", ["Auto", "64", ""])
def test_any_other_word_is_refused(value):
    with pytest.raises(TypeError, match='max_concurrency must be a whole number or "auto"'):
        Delivery(max_concurrency=value)


# The warning.


@pytest.mark.parametrize("queue_size", [100_000, 50])
def test_a_queue_that_keeps_growing_gives_one_warning_that_names_the_setting(caplog, queue_size):
    @on_mock_clock
    async def check():
        async with instance(Remote(Service()), 2, queue_size=queue_size) as api:
            await feed(api, 100, seconds=20)

    check()
    assert growth_warnings(caplog) == [
        "provider: the queue keeps growing, with 2 call(s) in flight and none free. "
        'Pass Delivery(max_concurrency="auto"), or a higher number.'
    ]


@on_mock_clock
async def test_following_that_advice_ends_the_warning(caplog):
    for setting, expected in ((64, 1), ("auto", 0)):
        caplog.clear()
        service = Service()
        service.answer = lambda: anyio.sleep(0.5)
        async with instance(Remote(service), setting) as api:
            await feed(api, 300, seconds=10)
        assert len(growth_warnings(caplog)) == expected


@pytest.mark.parametrize(("call_seconds", "expected"), [(1.5, 0), (3, 1)])
def test_auto_warns_only_once_it_cannot_grow(caplog, call_seconds, expected):
    @on_mock_clock
    async def check():
        service = Service()
        service.answer = lambda: anyio.sleep(call_seconds)
        async with instance(Remote(service)) as api:
            await feed(api, 300, seconds=20)

    check()
    assert len(growth_warnings(caplog)) == expected


@pytest.mark.parametrize(
    ("make_sink", "advice"),
    [
        (lambda: Warehouse(Service(), cap=1), "caps max_concurrency at 1"),
        (lambda: Remote(Service(pool=1)), 'as many as max_concurrency="auto" finds useful'),
    ],
)
def test_the_warning_gives_no_advice_that_could_not_help(caplog, make_sink, advice):
    @on_mock_clock
    async def check():
        async with instance(make_sink()) as api:
            await feed(api, 100, seconds=20)

    check()
    [message] = growth_warnings(caplog)
    assert advice in message


@on_mock_clock
async def test_a_burst_that_is_draining_gives_no_warning(caplog):
    async with instance(Remote(Service()), 2) as api:
        await track(api, *range(400))
        await feed(api, 10, seconds=15)
        assert counts(api, "provider")[3] == 0
    assert not growth_warnings(caplog)


@on_mock_clock
async def test_a_script_that_waits_for_room_gives_no_warning(caplog):
    service, lengths = Service(), random.Random(1)
    service.answer = lambda: anyio.sleep(lengths.uniform(0, 2 * CALL))
    async with instance(Remote(service), 2, queue_size=50, overflow="wait") as api:
        assert await deliver(api, 600) > 10
    assert not growth_warnings(caplog)


@pytest.mark.anyio
async def test_a_plain_def_is_not_advised_to_use_auto(caplog, monkeypatch):
    await outrun_a_blocking_track(monkeypatch, Remote(None), threads=1, max_concurrency=1)
    [message] = growth_warnings(caplog)
    assert message.endswith("which is a plain def's number of threads.")


@on_mock_clock
async def test_an_outage_is_not_blamed_on_the_setting(caplog):
    async def fail():
        await anyio.sleep(CALL)
        raise RetryableError

    service = Service()
    service.answer = fail
    async with instance(Warehouse(service), 2) as api:
        await feed(api, 10, seconds=60)
    assert not growth_warnings(caplog)
