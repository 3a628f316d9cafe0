"""Servers on loopback for tests: a process on a free port, and a proxy that can fail."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress

import pytest

HOST = "127.0.0.1"


def free_port():
    """Give a port that the system will hand to no other test for a minute.

    Closing a connection from the listener's side leaves its port in TIME_WAIT, where only a
    server that asks for it by number can have it.
    """
    with socket.create_server((HOST, 0)) as listener:
        with socket.create_connection(listener.getsockname()):
            listener.accept()[0].close()
        return listener.getsockname()[1]


def program(name, setup_script):
    """Find a program on the PATH, or skip the test and say what installs it."""
    return shutil.which(name) or pytest.skip(f"{name} is missing: {setup_script} installs it")


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def server(command, port, *, env=None, ready=None, stop=signal.SIGKILL, **popen):
    """Run a command, from when `port` accepts (and `ready()` is true) until the block ends.

    `env` is added to the environment. The process and its children get the signal `stop`.
    """
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [str(part) for part in command],
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            **popen,
        )
        try:
            deadline = time.monotonic() + 120
            while not (accepts(port) and (ready is None or ready())):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    output = log.read().decode(errors="replace")[-4000:]
                    raise RuntimeError(f"{command[0]} did not start:\n{output}")
                time.sleep(0.05)
            yield process
        finally:
            for number in (stop, signal.SIGKILL):
                if process.poll() is None:
                    os.killpg(process.pid, number)
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(20)


class Proxy:
    """Forwards a port of its own to `target_port`, in threads. Use it in a `with` block."""

    def __init__(self, target_port):
        self.target_port = target_port
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.address = f"{HOST}:{self.port}"
        self._lock = threading.Lock()
        self._sockets = set()
        self._down = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *exc_info):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def cut(self):
        """End the connections that are open now."""
        with self._lock:
            for one in self._sockets:
                with suppress(OSError):
                    one.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def outage(self):
        """End the open connections, and every new one until the block ends."""
        self._down = True
        self.cut()
        try:
            yield
        finally:
            self._down = False

    @contextmanager
    def stall(self):
        """Pass requests on, but hold the answers back until the block ends."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket() as upstream:
            if upstream.connect_ex((HOST, self.target_port)):
                return
            with self._lock:
                if self._down:
                    return
                self._sockets |= {client, upstream}
            requests = threading.Thread(target=self._pump, args=[client, upstream], daemon=True)
            requests.start()
            self._pump(upstream, client, self._flowing)
            requests.join()
            with self._lock:
                self._sockets -= {client, upstream}

    def _pump(self, source, sink, gate=None):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if gate:
                    gate.wait()
                sink.sendall(data)
        for one in (source, sink):
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)
