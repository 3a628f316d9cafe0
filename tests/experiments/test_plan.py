"""`--plan`, and the command's options for the same keywords."""

import json

import pytest

from aioopenfeature._cli import main
from aioopenfeature.experiments import Metric
from tests.experiments.events import ask, assigned, write

PLAN = """\ufeffflag = "by-org"
control = "on"
segments = ["size"]
enrol_until = 2026-03-07

[[metrics]]
event = "order"
measure = "sum"
per = "order:count"
window = ["1h", "5d"]
"""


@pytest.fixture
def command(tmp_path, capsys):
    def call(plan, *options):
        path = tmp_path / "plan.toml"
        path.write_text(plan, encoding="utf-8")
        status = main(["report", str(tmp_path / "events"), "--plan", str(path), *options])
        return status, *capsys.readouterr()

    return call


@pytest.mark.slow
@pytest.mark.parametrize("lift", ['"5%"', "0.05"])
def test_a_plan_gives_a_percentile_of_a_field_and_a_lift_to_detect(command, tmp_path, lift):
    folder = write(tmp_path / "events", assigned("size"))
    plan = f'detect = {lift}\n[[metrics]]\nevent = "order"\nmeasure = "p50"\nfield = "size"\n'
    status, out, _ = command(plan, "--flag=by-org", "--control=off", "--json")
    expected = ask(folder, Metric("order", "p50", field="size"), flag="by-org", detect=0.05)
    assert (status, json.loads(out)) == (0, json.loads(json.dumps(expected.to_dict())))
    assert (expected.results[0].metric, expected.results[0].mean) == ("order.size:p50", 2)


@pytest.mark.slow
def test_a_plan_gives_keywords_and_options_override_it(command, tmp_path):
    folder = write(tmp_path / "events", assigned("size"))
    options = "--control=off --where=a.b=true --cuped=2d --split=2 --new-users-only --json"
    expected = ask(
        folder,
        Metric("order", "sum", Metric("order", "count"), window=("1h", "5d")),
        **{"flag": "by-org", "segments": "size", "enrol_until": "2026-03-07", "split": 2},
        **{"where": {"a.b": True}, "cuped": "2d", "new_users_only": True},
    )
    assert json.loads(command(PLAN, *options.split())[1]) == expected.to_dict()


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ('cupid = "2d"', "unknown key 'cupid'; did you mean 'cuped'?"),
        ('sequential = "no"', "sequential must be true or false"),
        (PLAN + 'cuped = "2d"', "'metrics[0].cuped'; put it above the first [[metrics]]"),
        (PLAN + 'better = "up"', "metrics[0].better must be higher or lower"),
        (PLAN.replace('"1h"', '"6d"'), "metrics[0].window must start before it ends"),
        (PLAN.replace('event = "order"', ""), "metrics[0].event is missing"),
        ("flag = f", "line 1"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(command, plan, message):
    status, _, err = command(plan)
    assert (status, "plan.toml: " in err, message in err) == (1, True, True), err
