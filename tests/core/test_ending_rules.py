"""The rules for leaving a loop, as tables, with the margins that the product really uses."""

from math import inf
from types import SimpleNamespace

import pytest

from aioopenfeature._core.hosting import ending as rules
from aioopenfeature._core.hosting.ending import (
    NO_MORE_CALLS,
    Deadline,
    Ending,
    PluginFate,
    SpoolFate,
)

LOOP_END, EXIT, STOP = Ending
NOW = 100


def sink(**facts):
    healthy = {
        "unsaved": 0,
        "is_down": False,
        "is_hung": False,
        "is_repeatable": True,
        "probe_at": -inf,
        "paused_until": -inf,
        "last_probe_timeout": 1,
    }
    return SimpleNamespace(**healthy | facts)


@pytest.mark.parametrize(
    ("timeout", "call_by", "drain_by", "close_by", "end_by"),
    [
        (60, 58, 59, 59.8, 60),
        (10, 8, 9, 9.8, 10),
        (3, 2.025, 2.7, 2.94, 3),
        (0.2, 0.1125, 0.15, 0.19, 0.2),
        (0.06, 0.0225, 0.03, 0.07, 0.08),
        (0, 0, 0, 0.04, 0.05),
    ],
)
def test_a_timeout_is_shared_between_draining_and_closing(
    timeout, call_by, drain_by, close_by, end_by
):
    deadline = Deadline.after(timeout, STOP, NOW)
    times = deadline.call_by, deadline.drain_by, deadline.close_by, deadline.end_by
    assert [time - NOW for time in times] == pytest.approx([call_by, drain_by, close_by, end_by])


@pytest.mark.parametrize(
    ("first", "second", "ending", "end_by"),
    [
        ((10, LOOP_END), (3, STOP), STOP, 3),
        ((3, LOOP_END), (10, STOP), STOP, 3),
        ((10, STOP), (3, LOOP_END), STOP, 3),
        ((10, LOOP_END), (10, EXIT), EXIT, 10),
    ],
)
def test_of_two_endings_the_earlier_times_and_the_stronger_kind_win(first, second, ending, end_by):
    combined = Deadline.after(*first, NOW).combined_with(Deadline.after(*second, NOW))
    assert (combined.ending, combined.end_by - NOW) == (ending, pytest.approx(end_by))


DOWN = {"is_down": True}
RESTING = {"is_down": True, "probe_at": NOW + 5}


@pytest.mark.parametrize(
    ("ending", "facts", "app_is_waiting", "seconds"),
    [
        # A sink that is up is called until a second before the drain ends, if its events are kept.
        (LOOP_END, {"unsaved": 1}, False, 8),
        (EXIT, {}, False, 8),
        (STOP, {}, False, 8),
        # If they would be lost, it is called to the last, even if it is down.
        (EXIT, {"unsaved": 1}, False, 9),
        (STOP, {"unsaved": 1}, False, 9),
        (EXIT, {"unsaved": 1, **RESTING}, False, 9),
        # Only a stop waits for a sink that is down and whose events are kept.
        (STOP, RESTING, False, 8),
        (LOOP_END, {"unsaved": 1, **RESTING}, False, NO_MORE_CALLS),
        (EXIT, RESTING, False, NO_MORE_CALLS),
        # A probe that is due gets its time, which is longer for a sink that answers slowly.
        (LOOP_END, DOWN, False, 1),
        (LOOP_END, {"last_probe_timeout": 4, **DOWN}, False, 4),
        (LOOP_END, {"last_probe_timeout": 10, **DOWN}, False, 8),
        # A Retry-After is kept to.
        (STOP, {"unsaved": 1, "paused_until": NOW + 9.5}, False, NO_MORE_CALLS),
        (STOP, {"unsaved": 1, "paused_until": NOW + 5}, False, 9),
        # The background loop gives way after a second.
        (LOOP_END, {"unsaved": 1}, True, 1),
    ],
)
def test_when_a_lane_begins_its_last_call(ending, facts, app_is_waiting, seconds):
    deadline = Deadline.after(10, ending, NOW)
    assert (
        deadline.latest_call_start(sink(**facts), NOW, app_is_waiting=app_is_waiting)
        == NOW + seconds
    )


@pytest.mark.parametrize(
    ("facts", "app_is_waiting", "stopped_calling", "seconds"),
    [
        ({}, False, 2, 9),
        (DOWN, False, 2, 3),
        (DOWN, False, 8.5, 9),
        ({"is_hung": True, **DOWN}, False, 2, 2),
        ({}, True, 1, 2),
        ({"is_repeatable": False}, True, 1, 9),
    ],
)
def test_when_its_last_calls_are_cancelled(facts, app_is_waiting, stopped_calling, seconds):
    deadline = Deadline.after(10, LOOP_END, NOW)
    at = deadline.cancel_at(sink(**facts), NOW + stopped_calling, app_is_waiting=app_is_waiting)
    assert at == NOW + seconds


@pytest.mark.parametrize(
    ("ending", "facts", "has_next_owner", "requeues_calls", "spool"),
    [
        (None, DOWN, False, True, SpoolFate.CLOSE),
        (STOP, DOWN, False, True, SpoolFate.CLOSE),
        (EXIT, DOWN, False, False, SpoolFate.CLOSE),
        (LOOP_END, {}, False, False, SpoolFate.CLOSE),
        (LOOP_END, DOWN, False, False, SpoolFate.PAUSE),
        (LOOP_END, {}, True, False, SpoolFate.PAUSE),
    ],
)
def test_what_follows_a_drain(ending, facts, has_next_owner, requeues_calls, spool):
    after = rules.after_drain(ending, sink(**facts), has_next_owner=has_next_owner)
    assert (after.requeues_calls, after.spool) == (requeues_calls, spool)


@pytest.mark.parametrize(
    ("ending", "may_record_hang", "until_empty", "drains_a_third_time", "plugin_that_starts_once"),
    [
        (LOOP_END, True, False, False, PluginFate.SUSPEND),
        (EXIT, False, False, False, PluginFate.SUSPEND),
        (STOP, False, True, True, PluginFate.CLOSE),
    ],
)
def test_how_the_endings_differ(
    ending, may_record_hang, until_empty, drains_a_third_time, plugin_that_starts_once
):
    assert (
        rules.may_record_hang(ending, has_next_owner=False, has_delivered=False) is may_record_hang
    )
    assert rules.drains_until_empty(ending) is until_empty
    again = rules.may_drain_again(ending, has_next_owner=False, has_drained_again=True)
    assert again is drains_a_third_time
    assert rules.fate_of_plugin(ending, is_bound=True, starts_once=True) is plugin_that_starts_once


@pytest.mark.parametrize("ending", Ending)
def test_what_holds_for_every_ending(ending):
    assert not rules.may_record_hang(ending, has_next_owner=False, has_delivered=True)
    assert not rules.may_record_hang(ending, has_next_owner=True, has_delivered=False)
    assert rules.may_drain_again(ending, has_next_owner=False, has_drained_again=False)
    assert not rules.may_drain_again(ending, has_next_owner=True, has_drained_again=False)
    assert rules.fate_of_plugin(ending, is_bound=True, starts_once=False) is PluginFate.CLOSE
    assert rules.fate_of_plugin(ending, is_bound=False, starts_once=True) is PluginFate.CLOSE
