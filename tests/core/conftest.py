from tests.support.loops import anyio_backend, backend  # noqa: F401
