"""The recipes of docs/rollouts.md keep their promises, and the report can read them."""

import pytest

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.exporters import FileExporter
from aioopenfeature.providers import FileProvider
from tests.experiments.events import ask
from tests.support.pages import blocks

pytestmark = pytest.mark.slow
(RECIPES,) = (b["body"] for b in blocks("docs/rollouts.md") if "recipes.yaml" in b["info"])
USERS = 2000


def serve(folder, flags, text=RECIPES):
    """Each flag's details for each user."""
    (path := folder / "flags.yaml").write_text(text)
    exporters, delivery = [FileExporter(folder / "events")], Delivery(overflow="wait")
    with OpenFeature(FileProvider(path), exporters=exporters, delivery=delivery) as api:
        client, found = api.get_sync_client(), {flag: {} for flag in flags}
        for user in (f"u{n}" for n in range(USERS)):
            for flag in flags:
                found[flag][user] = client.get_boolean_details(flag, False, {"targeting_key": user})
            client.track("buy", {"targeting_key": user})
    return found.values()


def arms(details):
    return {user: answer.variant for user, answer in details.items() if answer.split}


def test_a_gate_keeps_the_arms_while_it_grows_and_is_one_step(tmp_path):
    (few,) = map(arms, serve(tmp_path, ["gated"]))
    wider = RECIPES.replace("[in, 10], [out, 90]", "[in, 60], [out, 40]")
    (many,) = map(arms, serve(tmp_path, ["gated"], wider))
    assert (len(few) / USERS, len(many) / USERS) == pytest.approx((0.1, 0.6), abs=0.03)
    assert few.items() <= many.items()
    result = ask(tmp_path / "events", "buy", flag="gated")
    assert (result.trusted, len(result.splits), sum(result.users.values())) == (True, 1, len(many))


def test_each_user_is_in_one_of_two_experiments(tmp_path):
    search, ranking = map(arms, serve(tmp_path, ["search", "ranking"]))
    assert (search.keys() & ranking.keys(), len(search) + len(ranking)) == (set(), USERS)
    result = ask(tmp_path / "events", "buy", flag="search")
    assert (result.trusted, sum(result.users.values())) == (True, len(search))


def test_a_holdout_lacks_the_feature_and_can_be_measured(tmp_path):
    wishlist, holdout = serve(tmp_path, ["wishlist", "holdout"])
    assert all(wishlist[user].value != held.value for user, held in holdout.items())
    result = ask(tmp_path / "events", "buy", flag="holdout", control="held")
    assert (result.trusted, result.splits[0].weights) == (True, {"held": 5, "rest": 95})
