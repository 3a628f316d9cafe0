"""A Celery task that runs as the user who queued it. Exposures and purchases go to `events/`.

export REDIS_URL=redis://localhost
celery -A examples.celery_app worker
python -m examples.celery_app ada
"""

import os
import sys

from celery import Celery

from aioopenfeature import EvaluationContext, OpenFeature, TrackingEventDetails
from aioopenfeature.exporters import FileExporter
from aioopenfeature.integrations.celery import setup
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider


def testers(flag: object, context: EvaluationContext) -> str:
    return "on" if context.targeting_key == "ada" else "off"


flag = InMemoryFlag("off", {"on": True, "off": False}, context_evaluator=testers)
api = OpenFeature(
    InMemoryProvider({"new-checkout": flag}),
    exporters=[FileExporter("events")],
    private_attributes=["email"],  # It reaches neither the broker nor the events.
)
client = api.get_sync_client()

app = Celery("shop", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
setup(app, api)


@app.task(name="checkout")
def checkout(amount: float) -> dict[str, bool]:
    is_new = client.get_boolean_value("new-checkout", False)
    client.track("purchase", TrackingEventDetails(amount))
    return {"new_checkout": is_new}


if __name__ == "__main__":
    # In a web application, its integration has set the context already.
    user = EvaluationContext(sys.argv[1], {"email": f"{sys.argv[1]}@example.com"})
    with api.transaction_context(user):
        print(checkout.delay(99.5).get(timeout=60))
