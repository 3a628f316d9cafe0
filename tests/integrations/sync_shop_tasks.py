"""A Celery application for real workers."""

import os

from celery import Celery, signals

from aioopenfeature.integrations.celery import setup
from tests.integrations import sync_shop

app = Celery("shop", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
app.conf.worker_pool_start_method = os.environ.get("SHOP_START", "fork")
setup(app, sync_shop.api)


@app.task(name="buy", ignore_result=True)
def buy(number):
    sync_shop.buy(number)
    app.backend.client.incr("done")


@signals.worker_process_shutdown.connect
def last_purchase(**_):
    if number := os.environ.get("SHOP_LAST"):
        with sync_shop.api.transaction_context({"targeting_key": f"user-{number}"}):
            sync_shop.buy(number)
