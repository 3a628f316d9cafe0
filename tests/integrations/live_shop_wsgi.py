"""The live shop as a plain WSGI application."""

import json
import time
from pathlib import Path

from aioopenfeature.integrations.wsgi import OpenFeatureMiddleware
from tests.integrations.live_shop import api, serve


def view(environ, start_response):
    start_response("200 OK", [])
    if environ["PATH_INFO"] == "/download":
        return environ["wsgi.file_wrapper"](open("download.txt", "rb"))
    if environ["PATH_INFO"] == "/linger":
        Path("lingering").touch()
        time.sleep(2)
        return []
    return [json.dumps(serve(environ["PATH_INFO"][1:])).encode()]


def user(environ):
    return {"targeting_key": environ.get("HTTP_X_USER")}


application = OpenFeatureMiddleware(view, api, user)
