"""A loopback HTTP server that records requests and answers as a test tells it to.

    with HttpStub(lambda request: Response(200, {"ok": True})) as stub:
        ...  # post to stub.url, then look at stub.requests

It runs in threads, so it serves any event loop and other processes, and `respond` may block.
"""

import json
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.servers import free_port


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes
    #: The client's port, which tells one connection from another.
    connection: int
    #: What it was answered, once it has been.
    status: int | None = None

    @property
    def json(self):
        return json.loads(self.body, parse_constant=_refuse)


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


@dataclass
class Response:
    status: int = 200
    #: Bytes as they are, or anything else as JSON.
    body: object = b""
    headers: dict = field(default_factory=dict)


#: An answer that closes the connection without a word.
HANG_UP = Response(0)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # Clients that time out or are cancelled just leave.
            super().handle()

    def do_POST(self):
        stub = self.server.stub
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionError("the client left")
        request = Request(self.command, self.path, self.headers, body, self.client_address[1])
        stub.requests.append(request)
        response = stub.respond(request) or Response()
        if isinstance(response, int):
            response = Response(response)
        request.status = response.status
        if response is HANG_UP:
            raise ConnectionError("hanging up")
        body = response.body
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(response.status)
        for name, value in {"Content-Length": len(body), **response.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_CONNECT = do_POST

    def log_message(self, *args):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def get_request(self):
        connection, address = super().get_request()
        if self.stub.tls:
            connection = self.stub.tls.wrap_socket(
                connection, server_side=True, do_handshake_on_connect=False
            )
        self.connections.append(connection)
        return connection, address


class HttpStub:
    """`respond(request)` returns a `Response`, a status, or None for 200. It can be replaced.

    `stop()` and `start()` make an outage: the port stays the same. `tls` is a server's SSL context.
    """

    def __init__(self, respond=lambda request: None, tls=None):
        self.respond = respond
        self.tls = tls
        self.requests = []
        self.port = free_port()
        self._server = None

    @property
    def url(self):
        return f"{'https' if self.tls else 'http'}://127.0.0.1:{self.port}"

    def start(self):
        server = self._server = _Server(("127.0.0.1", self.port), _Handler)
        server.stub, server.connections = self, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def stop(self):
        server, self._server = self._server, None
        if server:
            server.shutdown()
            server.server_close()
            for connection in server.connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.stop()
