"""Serves flags to browsers and to other languages, and takes their events.

It needs the extra `server`.
"""

from aioopenfeature._extras import needs_extra as _needs_extra

with _needs_extra("server", __name__):
    from aioopenfeature.server._app import FlagServer

__all__ = ["FlagServer"]
