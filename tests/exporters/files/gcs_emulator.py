"""Runs gcp-storage-emulator on a port, with the headers that obstore needs in each answer."""

import sys
import threading

from gcp_storage_emulator import server


class Response(server.Response):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._headers["ETag"] = '"emulated"'
        self._headers["Last-Modified"] = "Sun, 01 Mar 2026 09:30:00 GMT"


server.Response = Response
server.create_server("127.0.0.1", int(sys.argv[1]), in_memory=True).start()
threading.Event().wait()
