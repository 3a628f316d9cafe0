import json
import sys

from tests.support.pages import ROOT, run


def test_the_quickstart_leaves_an_exposure_and_a_purchase(tmp_path):
    run([sys.executable, ROOT / "examples" / "quickstart.py"], tmp_path)
    events = [json.loads(path.read_bytes()) for path in sorted(tmp_path.glob("events/*.jsonl"))]
    assert [(event["kind"], event["key"], event["userKey"]) for event in events] == [
        ("feature", "new-checkout", "user-42"),
        ("tracking", "purchase", "user-42"),
    ]
