"""What the applications for real sync servers share. Their events wait for the process's exit."""

import os

from aioopenfeature import Delivery, OpenFeature
from aioopenfeature.exporters import PostgresExporter
from tests.integrations.support import flags

api = OpenFeature(
    flags(),
    exporters=[PostgresExporter(os.environ["SHOP_DSN"], delivery=Delivery(flush_interval=3600))],
    private_attributes=["email", "shipping.phone"],
    shutdown_timeout=25,  # The machine may be busy.
)


def buy(number):
    api.get_sync_client().track("purchase", None, {"value": int(number), "pid": os.getpid()})
