import json
import math
from datetime import UTC, date, datetime

from aioopenfeature import EvaluationContext, OpenFeature


def test_it_is_strict_json_without_private_attributes_at_any_depth():
    api = OpenFeature(private_attributes=["email", "orders.phone"])
    user = {
        "targeting_key": 7,
        "email": "secret",
        "orders": [{"phone": "secret", "city": "Oslo"}],
        "born": date(1990, 1, 2),
        "since": datetime(2024, 2, 29, 12, tzinfo=UTC),
        "score": math.nan,
    }
    with api.transaction_context(user):
        exported = api.export_context()
        assert api.get_transaction_context().attributes["email"] == "secret"
    assert exported == json.loads(json.dumps(exported, allow_nan=False))
    assert exported == {
        "targetingKey": "7",
        "orders": [{"city": "Oslo"}],
        "born": "1990-01-02",
        "since": "2024-02-29T12:00:00Z",
        "score": None,
    }


def test_a_worker_gets_the_same_context_back(process_wide):
    ada = EvaluationContext("ada", {"plan": "pro", "teams": ["a", "b"]})
    with process_wide.transaction_context(ada):
        message = json.dumps(process_wide.export_context())
    with OpenFeature().transaction_context(json.loads(message)) as received:
        assert received == ada


def test_the_instances_own_context_stays_behind():
    assert OpenFeature(context={"host": "web-1"}).export_context() == {}


def test_changing_the_result_changes_no_context():
    api = OpenFeature()
    with api.transaction_context({"targeting_key": "ada", "address": {"city": "Oslo"}}):
        api.export_context()["address"]["city"] = "Bergen"
        assert api.export_context() == {"targetingKey": "ada", "address": {"city": "Oslo"}}
