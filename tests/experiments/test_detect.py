"""How many more users and days it takes to find a lift."""

import json

import pytest

from aioopenfeature._cli import main
from tests.experiments.events import HOUR, arm, ask, did, placed, write


def steady(days=4, each_day=500):
    """New users at one rate, of whom exactly a tenth buy in each arm."""
    events = []
    for n in range(days * each_day):
        at = n * 24 * HOUR / each_day
        events.append(placed(f"u{n}", ["off", "on"][n % 2], at))
        events += [did(f"u{n}", 1, at + 1)] * (n // 2 % 10 == 0)
    return events


#: The textbook's users in both arms, for a lift of 10% on a share of 10%.
TEXTBOOK = 2 * 2 * (1.96 + 0.8416) ** 2 * 0.1 * 0.9 / 0.01**2


def test_new_users_at_a_steady_rate_need_what_the_textbook_says(tmp_path, capsys):
    write(tmp_path, steady())
    options = ["report", str(tmp_path), "--flag=f", "--control=off", "--metric=buy"]
    assert main([*options, "--detect", "10%", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["results"]
    assert row["users_needed"] == pytest.approx(TEXTBOOK - 2000, rel=0.01)
    assert row["days_needed"] == pytest.approx(row["users_needed"] / 500, rel=0.01)


@pytest.mark.slow
def test_what_is_needed_follows_the_question(tmp_path):
    write(tmp_path, steady())
    plain = ask(tmp_path, "buy", detect=0.1)
    assert "more users and about 53 more days at this rate." in str(plain)
    assert "to detect a lift of 10% takes" in plain.to_html()
    (row,) = plain.results
    (sequential,) = ask(tmp_path, "buy", detect=0.1, sequential=True).results
    assert 1.5 < sequential.users_needed / row.users_needed < 2.5

    enough = ask(tmp_path, "buy", detect=row.detectable_lift * 1.01)
    assert (enough.results[0].users_needed, enough.results[0].days_needed) == (0, 0)
    assert "there is enough data to detect" in str(enough)
    (closed,) = ask(tmp_path, "buy", detect=0.1, enrol_until="2026-03-03").results
    assert closed.users_needed == pytest.approx(TEXTBOOK - 1000, rel=0.01)
    assert closed.days_needed is None


@pytest.mark.slow
def test_with_no_rate_or_no_events_there_is_no_guess(tmp_path):
    write(tmp_path, [*arm("off", 99, 20), *arm("on", 99, 20), did("on-1", name="rare")])
    result = ask(tmp_path, ["buy", "rare"], detect="5%")
    assert [(bool(r.users_needed), r.days_needed) for r in result.results] == [
        (True, None),
        (False, None),
    ]
    assert "rare: too little data to tell how long it takes" in str(result)


@pytest.mark.slow
def test_data_that_is_too_little_to_test_is_never_called_enough(tmp_path):
    calls = [did(f"{v}-{n}", 100 + n / 10) for v in ("off", "on") for n in range(150)]
    result = ask(write(tmp_path, arm("off", 150) + arm("on", 150) + calls), "buy:p99", detect=0.3)
    assert (result.results[0].p_value, result.results[0].users_needed) == (None, None)


@pytest.mark.parametrize("lift", [0, -0.05, 5, "5", "0%", "five", True, float("nan"), [0.05]])
def test_a_lift_that_could_be_misread_is_refused(tmp_path, lift):
    with pytest.raises(ValueError, match='detect must be a lift above 0, such as "5%"'):
        ask(tmp_path, detect=lift)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["new", "returning", "units"])
def test_running_that_long_finds_the_lift_about_four_times_in_five(kind):
    from tests.benchmarks.measures import power

    found, _days = power(kind, pilots=3, runs_each=100)
    assert 0.7 <= found <= 0.9
