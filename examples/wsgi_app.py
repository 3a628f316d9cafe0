"""A shop in bare WSGI, with a new checkout for its testers. Its events go to `events/`.

gunicorn examples.wsgi_app:app
curl -X POST -H 'X-User: ada' 'localhost:8000/checkout?amount=99.5'
"""

import json
from urllib.parse import parse_qs
from wsgiref.types import StartResponse, WSGIEnvironment

from aioopenfeature import EvaluationContext, OpenFeature, TrackingEventDetails
from aioopenfeature.exporters import FileExporter
from aioopenfeature.integrations.wsgi import OpenFeatureMiddleware
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider


def user(environ: WSGIEnvironment) -> EvaluationContext:
    """A real shop would take the user from its session, and not trust a header."""
    return EvaluationContext(environ.get("HTTP_X_USER"))


def testers(flag: object, context: EvaluationContext) -> str:
    return "on" if context.targeting_key == "ada" else "off"


flag = InMemoryFlag("off", {"on": True, "off": False}, context_evaluator=testers)
api = OpenFeature(InMemoryProvider({"new-checkout": flag}), exporters=[FileExporter("events")])
client = api.get_sync_client()


def checkout(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    [amount] = parse_qs(environ["QUERY_STRING"])["amount"]
    is_new = client.get_boolean_value("new-checkout", False)
    client.track("purchase", TrackingEventDetails(float(amount)))
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps({"new_checkout": is_new}).encode()]


app = OpenFeatureMiddleware(checkout, api, context=user)
