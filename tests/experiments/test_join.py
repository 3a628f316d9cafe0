"""Who is counted, and which of their events."""

import json
from datetime import date, timedelta

import pytest

from tests.experiments.events import (
    HOUR,
    arm,
    ask,
    by_hand,
    did,
    left_out,
    messy,
    moment,
    saw,
    write,
)

pytestmark = pytest.mark.slow


def means(result):
    return [row.control_mean for row in result.results]


@pytest.fixture
def check(tmp_path):
    """Report on these events, beside one user in another arm."""
    return lambda *events, **options: ask(write(tmp_path, [*events, saw("z", "on", 5)]), **options)


def test_metrics_are_per_exposed_user_and_those_who_never_convert_are_zero(check):
    result = check(*arm("off", 4), did("off-0", 10), did("off-0", 30), did("off-1", 2))
    assert result.users == {"off": 4, "on": 1}
    assert means(result) == [2 / 4, 3 / 4, 42 / 4]
    assert left_out(result) == {}


def test_duplicates_go_by_id_and_equal_purchases_both_stay(check):
    events = [did("a", 10, id="1"), did("a", 10, id="1"), did("a", 10, at=2, id="1"), did("a", 10)]
    result = check(saw("a", "off"), *events)
    assert means(result) == [1, 2, 20]
    assert left_out(result) == {"duplicate_events": 2}


def test_events_with_no_id_are_never_taken_for_duplicates(tmp_path):
    events = [saw("a", "off"), saw("z", "on"), did("a", 10), did("a", 10), did("a", None)]
    rows = [{k: v for k, v in e.to_dict().items() if k != "eventId"} for e in events]
    (tmp_path / "events.json").write_text("\n".join(map(json.dumps, rows)))
    result = ask(tmp_path)
    assert means(result) == [1, 3, 20]
    assert result.warnings == ("buy:sum counts 1 event with no number as 0.",)


def test_events_count_from_the_millisecond_of_the_first_exposure(check):
    events = [did("a", 1, at=9.499), did("a", 20, at=9.5), did("a", 300, at=15), did("b", 7)]
    result = check(saw("a", "off", at=20), saw("a", "off", at=9.5), *events)
    assert means(result) == [1, 2, 320]
    assert left_out(result) == {"events_before_exposure": 1, "events_without_exposure": 1}


def test_a_fallback_is_not_an_exposure(check):
    result = check(
        saw("a", "on", at=0, error_code="GENERAL"),
        did("a", 1, at=1),
        saw("a", "off", at=2),
        did("a", 20, at=3),
        saw("b", "off", reason="DISABLED"),
        did("b", 300),
    )
    assert (result.users, means(result)) == ({"off": 1, "on": 1}, [1, 1, 20])
    assert left_out(result) == {
        "fallback_evaluations": 2,
        "events_before_exposure": 1,
        "events_without_exposure": 1,
    }


def test_users_in_several_variants_are_removed_and_counted(check):
    result = check(*arm("off", 2, 1), saw("m", "off"), saw("m", "on", at=9), did("m", 500))
    assert (result.users, means(result)) == ({"off": 2, "on": 1}, [0.5, 0.5, 5])
    assert left_out(result) == {"users_in_several_variants": 1}
    assert "25.0% of users were seen in several variants" in result.warnings[0]


def test_events_with_no_user_are_not_one_user(check):
    nobody = [saw(None, "off"), saw("undefined-targetingKey", "off"), did(None, 500)]
    result = check(*arm("off", 1, 1), *nobody)
    assert (result.users, means(result)) == ({"off": 1, "on": 1}, [1, 1, 10])
    assert left_out(result) == {"exposures_without_user": 2, "events_without_exposure": 1}


@pytest.mark.parametrize("window", ["1h", "60m", "3600s", "1 hour", timedelta(hours=1)])
def test_the_window_runs_from_each_users_own_exposure(check, window):
    events = [did("a", 1, at=HOUR + 99.999), did("a", 20, at=HOUR + 100)]
    result = check(saw("a", "off", at=100), *events, window=window)
    assert means(result) == [1, 1, 1]
    assert left_out(result) == {"events_after_window": 1}


def test_users_with_an_open_window_are_pointed_out_or_left_out(tmp_path):
    late = [saw("late", "off", at=HOUR + 1), did("late", 50, at=2 * HOUR)]
    write(tmp_path, [*arm("off", 1, 1), *arm("on", 1), *late])
    kept = ask(tmp_path, window="1h")
    assert kept.users["off"] == 2
    assert "still open for 1 user;" in kept.warnings[0]
    removed = ask(tmp_path, window="1h", complete_windows=True)
    assert (removed.users["off"], means(removed)) == (1, [1, 1, 10])
    assert (left_out(removed), removed.warnings) == ({"users_with_open_window": 1}, ())


@pytest.mark.parametrize(
    "since", ["2026-03-02", date(2026, 3, 2), "2026-03-02T01:00+01:00", moment(24 * HOUR)]
)
def test_since_and_until_bound_exposures_and_events(check, since):
    day = 24 * HOUR
    result = check(
        saw("a", "on", at=day - 0.001),
        saw("a", "off", at=day),
        did("a", 1, at=2 * day - 0.001),
        did("a", 20, at=2 * day),
        saw("b", "on", at=day),
        saw("c", "on", at=2 * day),
        since=since,
        until="2026-03-03",
    )
    assert (result.users, means(result)) == ({"off": 1, "on": 1}, [1, 1, 1])


@pytest.mark.parametrize("cap", [75, 0.75])
def test_the_cap_is_one_percentile_of_both_arms_without_zeros(tmp_path, cap):
    sales = [did("off-0", 10), did("off-1", 20), did("off-2", 9000), did("on-0", 30)]
    write(tmp_path, [*arm("off", 100), *arm("on", 100), *sales, did("on-1", 40)])
    result = ask(tmp_path, ["buy", "buy:sum"], cap=cap)
    assert [(row.control_mean, row.mean) for row in result.results] == [(0.03, 0.02), (0.7, 0.7)]
    assert "buy:sum is capped at 40 a user." in str(result)


def test_an_events_name_may_hold_colons(check):
    events = [did("a", 5, name="cart:add"), did("a", 7, name="cart:sum")]
    result = check(saw("a", "off"), *events, metrics=["cart:add", "cart:add:sum", "cart:sum"])
    assert means(result) == [1, 5, 1]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        (
            {"window": "2d", "complete_windows": True, "since": moment(9), "until": moment(8e5)},
            {"window": 48 * HOUR, "complete": True, "since": 9, "until": 8e5},
        ),
    ],
)
def test_messy_data_gives_what_plain_python_and_scipy_give(tmp_path, ours, theirs):
    from scipy.stats import chisquare, ttest_ind

    events = messy(900)
    write(tmp_path, events[::7], "parquet")
    result = ask(write(tmp_path, events), **ours)
    arms = by_hand(events, **theirs)
    assert result.users == {variant: len(users) for variant, users in arms.items()}
    assert result.srm_p_value == pytest.approx(chisquare(list(map(len, arms.values()))).pvalue)
    assert len(result.results) == 6
    for row in result.results:
        measure = {"buy": bool, "buy:count": len, "buy:sum": sum}[row.metric]
        control, treated = ([float(measure(u)) for u in arms[v]] for v in ("off", row.variant))
        assert row.control_mean == pytest.approx(sum(control) / len(control))
        assert row.mean == pytest.approx(sum(treated) / len(treated))
        assert row.p_value == pytest.approx(ttest_ind(control, treated, equal_var=False).pvalue)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flag": "g"}, "flag 'g'; flags in the data: 'broken', 'f'$"),
        ({"control": "of"}, "control 'of'; variants in the data: 'off', 'on'$"),
        ({"metrics": ["buy:avg"]}, "'buy:avg'.*NAME:sum.*events in the data: 'buy', 'view'$"),
        ({"flag": "broken"}, "every evaluation of 'broken' fell back"),
        ({"since": "2027-01-01"}, "no evaluation of 'f' falls between since and until"),
        ({"weights": {"off": 1, "onn": 1}}, "weights leave out 'on'"),
        ({"weights": {"off": 1, "on": 0}}, "weight of 'on' must be a number above 0"),
        ({"metrics": []}, "at least one"),
        ({"window": "7"}, "a number and a unit"),
        ({"window": "0h"}, "above 0"),
        ({"complete_windows": True}, "need a window"),
        ({"since": "01/02/2026"}, "since must be an ISO 8601"),
        ({"since": "2026-03-02", "until": "2026-03-01"}, "earlier than until"),
        ({"cap": 1}, "percentile"),
        ({"cap": 500}, "percentile"),
        ({"cap": float("nan")}, "percentile"),
        ({"dropped": -1}, "dropped must be"),
        ({"table": "events"}, "table goes with a PostgreSQL"),
    ],
)
def test_a_mistake_is_named_with_what_is_there(check, options, message):
    others = [did("a", name="view"), saw("a", None, flag="broken", error_code="GENERAL")]
    with pytest.raises(ValueError, match=message):
        check(*arm("off", 1, 1), *others, **options)


@pytest.mark.parametrize("options", [{"control": False}, {"metrics": [1]}, {"weights": [50, 50]}])
def test_an_argument_of_the_wrong_type_is_named(tmp_path, options):
    with pytest.raises(TypeError, match=next(iter(options))):
        ask(tmp_path, **options)


def test_a_flag_whose_every_value_is_a_variant_is_refused(check):
    with pytest.raises(ValueError, match="has 151 variants; the limit is 100"):
        check(*(saw("a", f"v{n}") for n in range(150)))
