"""A loopback server, in a process of its own, that counts the purchases that any SDK posts."""

import gzip
import json
import re
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

from tests.benchmarks.measure import ROOT, child_command


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    lock, count = threading.Lock(), 0
    counted = re.compile(b'"purchase"')

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        elif self.headers["Content-Encoding"] == "zstd":
            import zstandard

            body = zstandard.ZstdDecompressor().decompressobj().decompress(body)
        with self.lock:
            Handler.count += len(self.counted.findall(body))
        self.answer({"results": {}, "success": True})

    def do_GET(self):
        with self.lock:
            count, Handler.count = Handler.count, 0
        self.answer(count)

    def answer(self, value):
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def serve(handler=Handler):
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    print(server.server_port, flush=True)
    server.serve_forever()


@contextmanager
def collector(module="collector"):
    """Start the server that a benchmark's `serve` runs, and give its URL."""
    with subprocess.Popen(child_command(module, "serve"), cwd=ROOT, stdout=subprocess.PIPE) as p:
        try:
            yield f"http://127.0.0.1:{int(p.stdout.readline())}"
        finally:
            p.kill()


def take_count(url):
    with urlopen(url) as answer:
        return int(answer.read())
