"""Runs gcp-storage-emulator on a port, with the headers and the listing that obstore needs."""

import sys
import threading
from xml.sax.saxutils import escape

from gcp_storage_emulator import server


class Response(server.Response):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._headers["ETag"] = '"emulated"'
        self._headers["Last-Modified"] = "Sun, 01 Mar 2026 09:30:00 GMT"


def list_objects(request, response, storage, *args, **kwargs):
    """The XML API's listing, which the emulator lacks, in one page."""
    prefix = request.query.get("prefix", [None])[0]
    found, _prefixes = storage.get_file_list(request.params["bucket_name"], prefix)
    entries = "".join(
        f"<Contents><Key>{escape(entry['name'])}</Key><Size>{entry['size']}</Size>"
        "<LastModified>2026-03-01T09:30:00.000Z</LastModified></Contents>"
        for entry in found
    )
    page = f"<ListBucketResult>{entries}</ListBucketResult>"
    response.write_file(page.encode(), content_type="application/xml")


server.Response = Response
server.HANDLERS = (*server.HANDLERS, (r"^/(?P<bucket_name>[-.\w]+)$", {"GET": list_objects}))
server.create_server("127.0.0.1", int(sys.argv[1]), in_memory=True).start()
threading.Event().wait()
