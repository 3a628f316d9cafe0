"""A page that gets its flags in one call, says which it showed, and posts its clicks.

uvicorn examples.browser_flags:app

The browser never names the user or the variant, so it cannot write either into the results.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal
from uuid import uuid4

from fastapi import Cookie, Depends, FastAPI, HTTPException
from fastapi.responses import HTMLResponse

from aioopenfeature import EvaluationContext, FlagEvaluationDetails, OpenFeature
from aioopenfeature.exporters import FileExporter
from aioopenfeature.integrations.fastapi import FeatureClient, OpenFeatureMiddleware
from aioopenfeature.providers import InMemoryFlag, InMemoryProvider

#: The flags that a browser may know of, and the events that it may send.
PAGE_FLAGS = {"banner", "help-button"}
PageEvent = Literal["banner-clicked", "help-opened"]

PAGE = """<!doctype html>
<title>Shop</title>
<button id="banner" hidden></button>
<script type="module">
  const flags = await (await fetch("/flags")).json();
  if (flags.banner) {
    const banner = document.getElementById("banner");
    banner.textContent = flags.banner;
    banner.hidden = false;
    banner.onclick = () => navigator.sendBeacon("/events/banner-clicked");
    navigator.sendBeacon("/shown/banner");
  }
</script>
"""


@dataclass
class Session:
    user: EvaluationContext
    #: What the page was told, which a change to the flags since then does not alter.
    flags: Mapping[str, FlagEvaluationDetails[Any]] = field(default_factory=dict)


#: A real shop would use its own session store, in which sessions expire.
sessions: dict[str, Session] = {}


async def current_session(session: Annotated[str, Cookie()] = "") -> Session:
    if session not in sessions:
        raise HTTPException(401, "load the page first")
    return sessions[session]


CurrentSession = Annotated[Session, Depends(current_session)]

provider = InMemoryProvider(
    {
        "banner": InMemoryFlag("sale", {"sale": "20% off", "shipping": "Free shipping"}),
        "help-button": InMemoryFlag("on", {"on": True, "off": False}),
        "fraud-limit": InMemoryFlag("usual", {"usual": 500}),
    }
)
api = OpenFeature(provider, exporters=[FileExporter("events")])
app = FastAPI()
app.add_middleware(OpenFeatureMiddleware, api=api)


@app.get("/")
async def page(session: Annotated[str, Cookie()] = "") -> HTMLResponse:
    response = HTMLResponse(PAGE)
    if session not in sessions:
        # The cookie is a secret, so it is not the targeting key, which every event holds.
        session = secrets.token_urlsafe()
        sessions[session] = Session(EvaluationContext(uuid4()))
        response.set_cookie("session", session, httponly=True, samesite="lax")
    return response


@app.get("/flags")
async def flags(session: CurrentSession, client: FeatureClient) -> dict[str, Any]:
    every = await client.get_all_details(session.user)
    session.flags = {key: details for key, details in every.items() if key in PAGE_FLAGS}
    return {key: details.value for key, details in session.flags.items()}


@app.post("/shown/{flag_key}", status_code=204)
async def shown(flag_key: str, session: CurrentSession, client: FeatureClient) -> None:
    if flag_key not in session.flags:
        raise HTTPException(404, "the page was given no such flag")
    client.record_exposure(session.flags[flag_key], session.user)


@app.post("/events/{name}", status_code=204)
async def event(name: PageEvent, session: CurrentSession, client: FeatureClient) -> None:
    await client.track(name, session.user)
