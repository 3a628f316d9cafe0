from tests.exporters.services import (  # noqa: F401
    bigquery_port,
    kafka,
    moto_port,
    pubsub_stand_in,
)
from tests.support.postgres import postgres_dsn, postgres_port  # noqa: F401
