"""A FastAPI shop with a new checkout for its testers. Exposures and purchases go to `events/`.

uvicorn examples.fastapi_app:app
curl -X POST -H 'X-User: ada' 'localhost:8000/checkout?amount=99.5'
"""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI
from fastapi.datastructures import Headers

from aioopenfeature import EvaluationContext, OpenFeature, TrackingEventDetails
from aioopenfeature.exporters import FileExporter
from aioopenfeature.integrations.fastapi import FeatureClient, OpenFeatureMiddleware
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider


def user(scope: Mapping[str, Any]) -> EvaluationContext:
    """A real shop would take the user from its session, and not trust a header."""
    return EvaluationContext(Headers(raw=scope["headers"]).get("x-user"))


def testers(flag: object, context: EvaluationContext) -> str:
    return "on" if context.targeting_key == "ada" else "off"


flag = InMemoryFlag("off", {"on": True, "off": False}, context_evaluator=testers)
api = OpenFeature(InMemoryProvider({"new-checkout": flag}), exporters=[FileExporter("events")])

app = FastAPI()
app.add_middleware(OpenFeatureMiddleware, api=api, context=user)


@app.post("/checkout")
async def checkout(amount: float, client: FeatureClient) -> dict[str, bool]:
    is_new = await client.get_boolean_value("new-checkout", False)
    await client.track("purchase", TrackingEventDetails(amount))
    return {"new_checkout": is_new}
