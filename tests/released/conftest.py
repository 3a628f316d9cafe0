from tests.exporters.services import bigquery_port  # noqa: F401
from tests.support.postgres import postgres_dsn, postgres_port  # noqa: F401
