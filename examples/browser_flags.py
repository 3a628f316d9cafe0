"""A page that gets its flags, and reports what it showed and what was clicked, to `events/`.

The page uses OpenFeature's own packages for the web. Bundle them, and then run the shop:

    pip install ".[server,fastapi,file]" itsdangerous
    npm install @openfeature/core @openfeature/web-sdk @openfeature/ofrep-web-provider esbuild
    echo 'export * from "@openfeature/web-sdk"; export * from "@openfeature/ofrep-web-provider"' |
        npx esbuild --bundle --format=esm --outfile=openfeature.js
    SESSION_SECRET=change-me uvicorn examples.browser_flags:app --workers 2

The browser never names the user or the variant, so it cannot write either into the results.
"""

import os
from pathlib import Path
from uuid import uuid4

from fastapi import FastAPI, Request
from fastapi.responses import FileResponse
from starlette.middleware.sessions import SessionMiddleware

from aioopenfeature import EvaluationContext, OpenFeature
from aioopenfeature.exporters import FileExporter
from aioopenfeature.integrations.fastapi import FeatureClient, OpenFeatureMiddleware
from aioopenfeature.providers import FileProvider
from aioopenfeature.server import FlagServer

HERE = Path(__file__).parent


def from_session(request: Request) -> EvaluationContext | None:
    user = request.session.get("user")
    return None if user is None else EvaluationContext(user)


api = OpenFeature(FileProvider(HERE / "browser_flags.json"), exporters=[FileExporter("events")])
flag_server = FlagServer(
    api,
    flags=["banner"],
    events=["click-*"],
    identify=from_session,
    origins=os.environ.get("OTHER_ORIGINS", "").split(),
)

app = FastAPI()
app.add_middleware(OpenFeatureMiddleware, api=api)
app.add_middleware(SessionMiddleware, secret_key=os.environ["SESSION_SECRET"])
app.mount("/flags", flag_server)


@app.get("/")
async def page(request: Request) -> FileResponse:
    request.session.setdefault("user", f"visitor-{uuid4()}")
    return FileResponse(HERE / "browser_flags.html", headers={"Cache-Control": "no-store"})


@app.get("/openfeature.js")
async def bundle() -> FileResponse:
    return FileResponse("openfeature.js")


@app.post("/sign-in", status_code=204)
async def sign_in(name: str, request: Request, client: FeatureClient) -> None:
    """A real shop would ask for a password."""
    previous = request.session.get("user", "")
    request.session["user"] = f"customer-{name}"
    if previous.startswith("visitor-"):
        await client.alias(previous, from_session(request))
