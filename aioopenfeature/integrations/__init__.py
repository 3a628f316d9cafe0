"""One module for each framework: asgi, wsgi, fastapi, aiohttp, flask, django and celery."""
