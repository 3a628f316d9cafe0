"""The live shop in FastAPI. Its endpoint is a plain `def`, which shares the server's instance."""

from fastapi import FastAPI

from aioopenfeature.integrations.fastapi import OpenFeatureMiddleware
from tests.integrations.live_shop import api, serve
from tests.integrations.support import header_user

application = FastAPI()
application.add_middleware(OpenFeatureMiddleware, api=api, context=header_user)
application.post("/{what}")(serve)
