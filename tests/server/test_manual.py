"""The recipes of docs/server.md, each with a signed-in user."""

import json
import signal
import sys

import pytest

from tests.server.support import node_script
from tests.spec.support import lines_in
from tests.support.pages import blocks, run
from tests.support.servers import HOST, free_port, server

pytest.importorskip("a2wsgi")
pytestmark = pytest.mark.slow

BLOCKS = [block["body"] for block in blocks("docs/server.md")]
SET_UP = """
from aioopenfeature import api
from aioopenfeature.exporters import FileExporter
from aioopenfeature.providers import FileProvider

api.configure(FileProvider("flags.json"), exporters=[FileExporter("events")])
"""
FLASK_SIGN_IN = """
from flask import session

@app.get("/sign-in")
def sign_in():
    session["user"] = "ada"
    return ""
"""
DJANGO = """
from a2wsgi import ASGIMiddleware
from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from aioopenfeature.server import FlagServer

settings.configure(
    SECRET_KEY="for tests",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.sessions"],
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "sessions.db"}},
)
site = get_wsgi_application()
call_command("migrate")

from django.contrib.sessions.backends.db import SessionStore

def sign_in(request):
    request.session["_auth_user_id"] = "ada"
    return HttpResponse()

async def from_session(request):
    user = await SessionStore(request.cookies.get("sessionid")).aget("_auth_user_id")
    return {"targeting_key": user} if user else None

urlpatterns = [path("sign-in", sign_in)]
server = FlagServer(flags=["new-*"], events=["click-*"], identify=from_session)
app = DispatcherMiddleware(site, {"/flags": ASGIMiddleware(server)})
"""


def block_with(text):
    [block] = [block for block in BLOCKS if text in block]
    return block


@pytest.mark.parametrize("framework", ["flask", "django"])
def test_the_pages_script_reports_to_a_wsgi_application(framework, flag_file, tmp_path):
    recipe = block_with("import Flask") + FLASK_SIGN_IN if framework == "flask" else DJANGO
    (tmp_path / "shop.py").write_text(SET_UP + recipe)
    (tmp_path / "page.js").write_text(block_with("OFREPWebProvider"))
    port = free_port()
    gunicorn = [sys.executable, "-m", "gunicorn", "--bind", f"{HOST}:{port}", "shop:app"]
    script = node_script("page.mjs", tmp_path)
    with server(gunicorn, port, stop=signal.SIGTERM, cwd=tmp_path):
        output = run([*script, f"http://{HOST}:{port}"], tmp_path)
    assert json.loads(output) == {"withoutSession": 401}
    stored = [(line["key"], line["userKey"]) for line in lines_in(tmp_path / "events")]
    assert sorted(stored) == [("click-buy", "ada"), ("new-checkout", "ada")]
