"""The live shop as a job of RQ. Naming `Worker` by this module has the worker import it."""

import json
import os

from rq import get_current_job

from aioopenfeature.integrations.rq import Worker
from tests.integrations import live_shop

__all__ = ["Worker", "serve"]


def serve(user, what):
    with live_shop.api.transaction_context(user):
        answer = live_shop.serve(what)
    if what == "look":
        answer[0] = os.getppid()  # The worker is this process's parent.
    get_current_job().connection.rpush("answers", json.dumps(answer))
