"""Celery in this process: eagerly, and through a broker in memory with a worker in a thread."""

import math
import queue
import uuid
from datetime import date, datetime, timedelta, timezone
from types import SimpleNamespace
from unittest import mock

import anyio
import pytest

pytest.importorskip("celery")

from celery import Celery, chord, group, signals
from celery.contrib.testing.worker import start_worker

from aioopenfeature import EvaluationContext
from aioopenfeature.integrations.celery import setup
from tests.integrations.support import Sink, instance

ADA = EvaluationContext("ada")
HEADER = "aioopenfeature_context"


def application(**settings):
    app = Celery(broker="memory://", backend="cache+memory://", set_as_current=False)
    app.conf.update(
        accept_content=["json", "pickle", "yaml", "msgpack"],
        broker_transport_options={"polling_interval": 0.005},
        task_default_queue=uuid.uuid4().hex,
        result_chord_retry_interval=0.01,
        worker_prefetch_multiplier=0,
        **settings,
    )
    app.log.setup = lambda *_, **__: None  # A worker would set up logging for all later tests.
    return app


@pytest.fixture(scope="module", params=["eager", "worker", "protocol 1"])
def shop(request):
    api = instance(Sink(), private_attributes=["email", "orders.phone"])
    is_eager, protocol = request.param == "eager", 1 if request.param == "protocol 1" else 2
    app, seen = application(task_always_eager=is_eager, task_protocol=protocol), queue.Queue()
    setup(app, api)

    @app.task(bind=True, name="step", shared=False)
    def step(self, then=None):
        """Report the context, and then change it, which no later task should see."""
        seen.put((api.get_transaction_context(), self.request.headers))
        api.set_transaction_context({"targeting_key": "eve"})
        if then == "retry" and self.request.retries < 2:
            raise self.retry(countdown=0)
        if then == "queue":
            step.delay()
        if then == "fail":
            raise LookupError

    @app.task(name="on_error", shared=False)
    def on_error(request, error, traceback):
        """Celery calls a callback with these parameters in place, and not as a task."""
        seen.put((api.get_transaction_context(), None))

    def users(count):
        return [seen.get(timeout=60)[0].targeting_key for _ in range(count)]

    def context():
        return seen.get(timeout=60)[0]

    parts = SimpleNamespace(api=api, app=app, step=step, seen=seen, users=users, context=context)
    parts.on_error = on_error
    if is_eager:
        yield parts
    else:
        with start_worker(app, perform_ping_check=False, shutdown_timeout=60):
            yield parts
    anyio.run(api.stop)
    assert seen.empty()


@pytest.mark.parametrize("then", [None, "fail"])
def test_a_task_has_its_callers_context_and_passes_none_to_the_next(shop, then):
    with shop.api.transaction_context(ADA):
        shop.step.delay(then)
        assert shop.api.get_transaction_context() == ADA
    shop.step.delay()
    assert shop.users(2) == ["ada", None]


@pytest.mark.parametrize("serializer", ["json", "pickle", "yaml", "msgpack"])
def test_attributes_keep_their_types_and_private_ones_stay_behind(shop, serializer):
    pytest.importorskip(serializer)
    public = {
        "since": datetime(2024, 2, 29, 12, 0, 0, 5, timezone(timedelta(hours=2))),
        "born": date(1990, 1, 2),
        "like a date": ["date", "1990-01-02"],
        "odd": [10**30, 1.0, math.inf, None, True, "é😀\ud800", [], {}],
    }
    private = {"email": "secret", "orders": [{"phone": "secret", "city": "Oslo"}]}
    with shop.api.transaction_context(EvaluationContext("ada", public | private)):
        shop.step.apply_async(serializer=serializer)
    context, headers = shop.seen.get(timeout=60)
    assert context == EvaluationContext("ada", public | {"orders": [{"city": "Oslo"}]})
    assert "secret" not in str(headers)


WORKFLOWS = {
    "retries": (3, lambda step: step.si("retry")),
    "chain": (5, lambda step: step.si() | step.si("retry") | step.si()),
    "link": (2, lambda step: step.si().set(link=step.si())),
    "link to a chain": (3, lambda step: step.si().set(link=step.si() | step.si())),
    "errback": (2, lambda step: step.si("fail").set(link_error=step.si())),
    "group": (2, lambda step: group(step.si(), step.si())),
    "chord": (3, lambda step: chord([step.si(), step.si()], step.si())),
    "chain into a group": (3, lambda step: step.si() | group(step.si(), step.si())),
    "chain into a chord": (4, lambda step: step.si() | group(step.si(), step.si()) | step.si()),
}


@pytest.mark.parametrize("name", WORKFLOWS)
def test_every_step_has_the_callers_context_each_time_that_a_workflow_is_used(shop, name):
    count, build = WORKFLOWS[name]
    workflow = build(shop.step)
    for user in ("ada", None, "bob"):
        with shop.api.transaction_context(EvaluationContext(user)):
            workflow.clone().apply_async()
        assert shop.users(count) == [user] * count


def test_an_error_callback_that_is_called_in_place_has_the_callers_context(shop):
    for user in ("ada", None):
        with shop.api.transaction_context(EvaluationContext(user)):
            shop.step.apply_async(["fail"], link_error=shop.on_error.s())
        assert shop.users(2) == [user] * 2


def test_a_header_from_an_earlier_release_is_read(shop):
    header = '{"born":["date","1990-01-02"],"tags":["list","a"],"targetingKey":"ada"}'
    shop.step.apply_async(headers={HEADER: header})
    assert shop.context() == EvaluationContext("ada", {"born": date(1990, 1, 2), "tags": ["a"]})


def test_a_routes_headers_reach_a_task_its_retries_and_its_callbacks(api):
    app, seen = application(task_routes={"bill": {"headers": {"region": "eu"}}}), queue.Queue()
    setup(app, api)

    @app.task(bind=True, name="bill", shared=False)
    def bill(self, retries=0):
        seen.put((self.request.headers.get("region"), api.get_transaction_context()))
        if self.request.retries < retries:
            raise self.retry(countdown=0)

    with start_worker(app, perform_ping_check=False, shutdown_timeout=60):
        with api.transaction_context(ADA):
            (bill.si(1).set(link=bill.si()) | bill.si()).delay()
        assert [seen.get(timeout=60) for _ in range(4)] == [("eu", ADA)] * 4


@pytest.mark.parametrize("autospec", [None, True])
def test_a_later_patch_of_the_class_sees_the_call_as_it_was_made(api, autospec):
    setup(app := application(), api)
    with mock.patch("celery.Celery.send_task", autospec=autospec) as patched:
        app.send_task("charge", [5])
    patched.assert_called_once_with(*[app] if autospec else [], "charge", [5])


def test_an_earlier_wrapper_on_the_application_is_still_called(api):
    app = application()
    app.send_task = wrapper = mock.Mock()
    setup(app, api)
    assert app.send_task("charge") is wrapper.return_value


def test_a_task_that_queues_another_is_its_caller(shop):
    with shop.api.transaction_context(ADA):
        shop.step.delay("queue")
    assert shop.users(2) == ["ada", "eve"]


def test_the_callers_own_headers_are_kept_and_not_changed(shop):
    headers = {"trace": "1"}
    shop.step.apply_async(headers=headers)
    assert shop.seen.get(timeout=60)[1]["trace"] == "1"
    assert headers == {"trace": "1"}


def test_a_context_too_large_for_a_header_keeps_its_key(shop):
    with shop.api.transaction_context(EvaluationContext("ada", {"text": "x" * 40_000})):
        shop.step.delay()
    assert shop.context() == ADA


@pytest.mark.parametrize("header", ["{", "[]", '{"a": ["set"]}', 5])
def test_an_unreadable_header_does_not_fail_the_task(shop, header):
    shop.step.apply_async(headers={HEADER: header})
    assert shop.context() == EvaluationContext()


def test_an_application_sends_the_context_of_its_own_instance_alone(api, process_wide):
    sent = []

    def note(headers, **_):
        sent.append(headers.get(HEADER))

    ours, default, other = application(), application(), application()
    setup(ours)
    setup(ours, api)
    setup(default)
    signals.before_task_publish.connect(note)
    with api.transaction_context(ADA), process_wide.transaction_context({"targeting_key": "bob"}):
        for app in (ours, default, other):
            app.send_task("elsewhere")
    signals.before_task_publish.disconnect(note)
    assert sent == ['{"targetingKey":"ada"}', '{"targetingKey":"bob"}', None]


def test_set_up_mistakes_raise_at_set_up(api):
    with pytest.raises(TypeError, match=r"app must be a celery\.Celery"):
        setup(api)
    with pytest.raises(TypeError, match="api must be an OpenFeature instance"):
        setup(application(), api.get_sync_client())
