"""Web frameworks, one module each: `asgi`, `fastapi`, `aiohttp` and `django`."""
