"""A Celery application for real workers."""

import os
import signal
import time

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


@app.task(name="ends")
def ends(how):
    sync_shop.api.set_transaction_context({"targeting_key": "eve"})
    if how == "raises":
        raise LookupError
    if how == "hangs":
        time.sleep(60)
    if how == "dies":
        os.kill(os.getpid(), signal.SIGKILL)


@app.task(name="on_error")
def on_error(request, error, traceback, case):
    user = sync_shop.api.get_transaction_context().targeting_key
    app.backend.client.sadd(case, str(user))


@signals.worker_process_shutdown.connect
def last_purchase(**_):
    if number := os.environ.get("SHOP_LAST"):
        with sync_shop.api.transaction_context({"targeting_key": f"user-{number}"}):
            sync_shop.buy(number)
