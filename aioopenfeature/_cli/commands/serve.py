"""`aioopenfeature serve`: flags and tracking for services in other languages."""

import argparse
import signal
import socket
import sys
from typing import TYPE_CHECKING

from aioopenfeature._cli import options
from aioopenfeature._cli.output import Failure, print_json

if TYPE_CHECKING:
    from aioopenfeature import OpenFeature
    from aioopenfeature.server import FlagServer

_DESCRIPTION = """\
Serve the file's flags over OFREP, and give callers' events to its exporters. The file needs a
[server] table with `flags` and `api_keys`. SIGTERM or Ctrl-C delivers what is queued, and stops.

examples:
  aioopenfeature serve
  aioopenfeature serve --host 0.0.0.0 --port 8080 --config flags.toml
"""
#: The arguments of `FlagServer` that are plain data.
_KEYS = ("flags", "events", "attributes", "origins", "api_keys", "domain", "max_events_per_minute")
#: Seconds that a stop waits for the requests under way, before it delivers the events.
_REQUEST_GRACE = 10
_LAST_PORT = 65_535


def add_parser(commands: options.Commands) -> None:
    summary = "serve flags to other languages, and take their events"
    parser = options.add_command(commands, "serve", run, summary, _DESCRIPTION)
    options.add_config(parser)
    add = parser.add_argument
    add("--host", type=options.text, default="127.0.0.1", help="the address (default: %(default)s)")
    add("--port", type=_port, default=8016, help="0 is any free port (default: %(default)s)")
    parser.set_defaults(verbose=True)  # A server's warnings cannot wait for its end.


def run(arguments: argparse.Namespace) -> int:
    import anyio

    api, app = _build(arguments.config)
    with _listen(arguments.host, arguments.port) as listener:
        anyio.run(_serve, api, app, listener, arguments.json)
    return 0


def _build(path: str) -> "tuple[OpenFeature, FlagServer]":
    from aioopenfeature._cli.instances import load, provider_for, show_events_of
    from aioopenfeature._core.config.entry_points import unknown
    from aioopenfeature._core.config.toml import errors_in
    from aioopenfeature._core.instance import OpenFeature
    from aioopenfeature._core.operations import Operations
    from aioopenfeature.server import FlagServer

    config = load(path)
    table = config.server
    for key in table:
        if key not in _KEYS:
            raise Failure(f"{path}: server: {unknown('key', key, _KEYS)}")
    if not table.get("api_keys"):
        raise Failure(f'{path} has no API key: write api_keys = ["${{FLAGS_KEY}}"] under [server]')
    if "flags" not in table:
        raise Failure(f'{path} names no flags to serve: write flags = ["*"] under [server] for all')
    with errors_in(path):
        api = OpenFeature(**config.arguments)
        app = FlagServer(api, **table)
        providers = provider_for(config, table.get("domain"))
        for domain, provider in providers.items():
            if domain is not None:
                Operations(api).bind(provider, domain)
    if table["flags"] and not providers:
        raise Failure(f"{path} has no [provider]: write flags = [] to take only events")
    show_events_of(config.arguments.get("exporters", ()))
    return api, app


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise Failure(f"cannot listen on port {port} of {host}: {error.strerror}") from None
    # Connections inherit this. Without it, each answer's body would wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


async def _serve(
    api: "OpenFeature", app: "FlagServer", listener: socket.socket, as_json: bool
) -> None:
    from aioopenfeature._extras import needs_extra

    with needs_extra("server", "serve"):
        import uvicorn

    # The instance is started here and not by the lifespan, so that a mistake is one line of error.
    settings = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        timeout_graceful_shutdown=_REQUEST_GRACE,
    )
    server = uvicorn.Server(settings)

    def ask_to_stop(*_: object) -> None:
        server.should_exit = True

    # uvicorn raises a signal again once it has stopped. With Python's own handlers, that would end
    # the process before the events were delivered.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, ask_to_stop)
    async with api:
        _announce(listener, as_json)
        await server.serve([listener])


def _announce(listener: socket.socket, as_json: bool) -> None:
    host, port = listener.getsockname()[:2]
    url = (
        f"http://[{host}]:{port}" if listener.family == socket.AF_INET6 else f"http://{host}:{port}"
    )
    if as_json:
        print_json({"url": url})
    else:
        print(f"running on {url}")
    sys.stdout.flush()


def _port(given: str) -> int:
    if not given.isdecimal() or int(given) > _LAST_PORT:
        raise argparse.ArgumentTypeError(f"needs a number up to {_LAST_PORT}, not {given[:80]!r}")
    return int(given)
