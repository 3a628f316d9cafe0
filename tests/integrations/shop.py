"""An application for real servers. Its provider takes 50 ms for every `track`."""

import os
from pathlib import Path
from typing import Annotated

import anyio
import anyio.lowlevel
from fastapi import Depends, FastAPI, Request, WebSocket

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.exporters import FileExporter
from aioopenfeature.integrations.fastapi import FeatureClient, OpenFeatureMiddleware
from aioopenfeature.providers import InMemoryProvider
from tests.integrations.support import header_user


class SlowProvider(InMemoryProvider):
    async def initialize(self, evaluation_context, domain=None):
        self.file = Path(f"provider-{os.getpid()}.txt")
        self.file.touch()

    async def track(self, tracking_event_name, evaluation_context, tracking_event_details):
        await anyio.sleep(0.05)
        with self.file.open("a") as file:
            print(evaluation_context.targeting_key, tracking_event_details.value, file=file)


api = OpenFeature(
    SlowProvider(),
    # It holds every event back until the stop.
    exporters=[FileExporter("events", delivery=Delivery(flush_interval=3600))],
    delivery=Delivery(max_concurrency=int(os.environ.get("SHOP_CONCURRENCY", "64"))),
    **({"shutdown_timeout": 50} if "SHOP_CONCURRENCY" in os.environ else {}),
)
app = FastAPI()
app.add_middleware(OpenFeatureMiddleware, api=api, context=header_user)


async def sign_in(name: str | None = None):
    if name:
        api.set_transaction_context({"targeting_key": name})


@app.post("/buy/{number}")
async def buy(number: int, client: FeatureClient):
    await anyio.lowlevel.checkpoint()
    await client.track("purchase", None, {"value": number})


@app.post("/who")
async def who(request: Request, _: Annotated[None, Depends(sign_in)]):
    await request.body()
    return f"<{api.get_transaction_context().targeting_key}>"


@app.websocket("/socket")
async def socket(websocket: WebSocket, client: FeatureClient):
    await websocket.accept()
    await client.track("purchase", None, {"value": await websocket.receive_json()})
    await websocket.send_json("thanks")


broken = OpenFeatureMiddleware(FastAPI(), OpenFeature(exporters=[FileExporter("a-file/events")]))
