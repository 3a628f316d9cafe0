from tests.support.postgres import postgres_dsn, postgres_port  # noqa: F401
