"""An aiohttp shop with a new checkout for its testers. Exposures and purchases go to `events/`.

python examples/aiohttp_app.py 8000
curl -X POST -H 'X-User: ada' 'localhost:8000/checkout?amount=99.5'
"""

import sys

from aiohttp import web

from aioopenfeature import EvaluationContext, OpenFeature, TrackingEventDetails
from aioopenfeature.exporters import FileExporter
from aioopenfeature.integrations.aiohttp import setup
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider

flag = InMemoryFlag(
    "off",
    {"on": True, "off": False},
    context_evaluator=lambda _, user: "on" if user.targeting_key == "ada" else None,
)
api = OpenFeature(InMemoryProvider({"new-checkout": flag}), exporters=[FileExporter("events")])
client = api.get_client()


async def checkout(request: web.Request) -> web.Response:
    is_new = await client.get_boolean_value("new-checkout", False)
    await client.track("purchase", TrackingEventDetails(float(request.query["amount"])))
    return web.json_response({"new_checkout": is_new})


app = web.Application()
app.router.add_post("/checkout", checkout)
# A real shop would take the user from its session, and not trust a header.
setup(app, api, context=lambda request: EvaluationContext(request.headers.get("X-User")))

if __name__ == "__main__":
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000)
