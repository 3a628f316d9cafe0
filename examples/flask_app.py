"""A Flask shop with a new checkout for its testers. Exposures and purchases go to `events/`.

gunicorn examples.flask_app:app
curl -H 'X-User: ada' localhost:8000
curl -X POST -H 'X-User: ada' 'localhost:8000/checkout?amount=99.5'
"""

from flask import Flask, Request, render_template_string, request

from aioopenfeature import EvaluationContext, OpenFeature, TrackingEventDetails
from aioopenfeature.exporters import FileExporter
from aioopenfeature.integrations.flask import setup
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider

PAGE = """
{% if feature_flags.get_boolean_value("new-checkout", false) %}Buy in one click
{% else %}Go to the checkout{% endif %}
"""


def user(request: Request) -> EvaluationContext:
    """A real shop would take the user from its session, and not trust a header."""
    return EvaluationContext(request.headers.get("X-User"))


def testers(flag: object, context: EvaluationContext) -> str:
    return "on" if context.targeting_key == "ada" else "off"


flag = InMemoryFlag("off", {"on": True, "off": False}, context_evaluator=testers)
api = OpenFeature(InMemoryProvider({"new-checkout": flag}), exporters=[FileExporter("events")])
client = api.get_sync_client()

app = Flask(__name__)
setup(app, api, context=user)


@app.get("/")
def home() -> str:
    return render_template_string(PAGE)


@app.post("/checkout")
def checkout() -> dict[str, bool]:
    is_new = client.get_boolean_value("new-checkout", False)
    client.track("purchase", TrackingEventDetails(float(request.args["amount"])))
    return {"new_checkout": is_new}
