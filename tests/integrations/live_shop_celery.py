"""The live shop as a Celery application."""

import json
import os

from celery import Celery
from redis import Redis

from aioopenfeature.integrations.celery import setup
from tests.integrations import live_shop

app = Celery("shop", broker=os.environ["REDIS_URL"])
setup(app, live_shop.api)
answers = Redis.from_url(os.environ["REDIS_URL"])


@app.task(name="serve")
def serve(what):
    answers.rpush("answers", json.dumps(live_shop.serve(what)))
