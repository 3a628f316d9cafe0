"""Django's default context when the user changes during a request. `sign_in_site` has the views."""

import json
import sys

import pytest

from tests.support.pages import ROOT, run

pytest.importorskip("rest_framework")

NOBODY, ADA, BOB = {}, {"targetingKey": "1"}, {"targetingKey": "2"}
#: The context of a purchase by a visitor, and by a browser that has Bob's session.
EXPECTED = {
    "rest with a token": [ADA, ADA],
    "rest": [NOBODY, BOB],
    "login": [ADA, ADA],
    "alogin": [ADA, ADA],
    "logout": [NOBODY, BOB],
    "login_and_stream": [ADA, ADA],
    "own_attribute": [ADA | {"country": "NO"}] * 2,
    "own_key": [{"targetingKey": "acme"}] * 2,
    "lazy_user_on_the_loop": [NOBODY, BOB],
    "user_without_a_key": [NOBODY, BOB],
    "shared_thread": [NOBODY, NOBODY],
}


def test_the_context_follows_a_sign_in_under_wsgi_and_asgi(tmp_path):
    command = [sys.executable, "-m", "tests.integrations.sign_in_site"]
    output = run(command, tmp_path, {"PYTHONPATH": str(ROOT)})
    assert json.loads(output.splitlines()[-1]) == {"wsgi": EXPECTED, "asgi": EXPECTED}
