"""The examples and a slow shop under real servers, each ended by SIGTERM."""

import asyncio
import re
import resource
import socket
import subprocess
import sys
from urllib.request import HTTPCookieProcessor, build_opener

import pytest

from tests.integrations.support import SERVERS, gunicorn, post, serving, stored
from tests.support.pages import ROOT, run
from tests.support.servers import HOST, free_port

aiohttp = pytest.importorskip("aiohttp")
pytest.importorskip("fastapi")
pytestmark = pytest.mark.slow

SHOP = "tests.integrations.shop:app"
CHECKOUT = "/checkout?amount=99.5"


def command(name, app, port):
    pytest.importorskip(name.partition("-")[0])
    return SERVERS[name](app, port)


def assert_both_users_were_recorded(folder):
    purchases = stored(folder, "tracking")
    assert [(e["userKey"], e["key"], e["trackingEventDetails"]) for e in purchases] == [
        (user, "purchase", {"value": 99.5}) for user in ("ada", "bob")
    ]
    exposures = [(event["userKey"], event["variation"]) for event in stored(folder, "feature")]
    assert exposures == [("ada", "on"), ("bob", "off")]


@pytest.mark.parametrize("example", ["fastapi_app", "aiohttp_app", "flask_app", "wsgi_app"])
def test_the_example(example, tmp_path):
    port = free_port()
    arguments = ["examples.aiohttp_app", port]
    if example == "fastapi_app":
        arguments = command("uvicorn", "examples.fastapi_app:app", port)
    elif example != "aiohttp_app":
        arguments = gunicorn(f"examples.{example}:app", port)
    with serving(arguments, port, tmp_path):
        assert post(port, CHECKOUT, {"X-User": "ada"}) == {"new_checkout": True}
        assert post(port, CHECKOUT, {"X-User": "bob"}) == {"new_checkout": False}
    assert_both_users_were_recorded(tmp_path)


@pytest.mark.parametrize("name", ["uvicorn", "daphne", "gunicorn"])
def test_the_django_example(name, tmp_path):
    pytest.importorskip("django")
    run([sys.executable, ROOT / "examples/django_app.py", "migrate"], tmp_path)
    port = free_port()
    if name == "gunicorn":
        arguments = gunicorn("examples.django_app:wsgi_application", port)
    else:
        arguments = command(name, "examples.django_app:application", port)
    with serving(arguments, port, tmp_path):
        browsers = {user: build_opener(HTTPCookieProcessor()) for user in ("ada", "bob")}
        for user, browser in browsers.items():
            post(port, f"/sign-in/{user}", opener=browser)
        for user, browser in browsers.items():
            assert post(port, CHECKOUT, opener=browser) == {"new_checkout": user == "ada"}
    assert_both_users_were_recorded(tmp_path)


async def buy_at_once(port, count):
    async def buy(number):
        url, headers = f"http://{HOST}:{port}/buy/{number}", {"x-user": f"user-{number}"}
        async with session.post(url, headers=headers, raise_for_status=True) as response:
            await response.read()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*map(buy, range(count)))


def assert_each_purchase_arrived_once(folder, count):
    expected = sorted(f"user-{number} {number}" for number in range(count))
    files = folder.glob("provider-*.txt")
    assert sorted(line for file in files for line in file.read_text().splitlines()) == expected
    events = stored(folder, "tracking")
    assert (
        sorted(f"{e['userKey']} {e['trackingEventDetails']['value']}" for e in events) == expected
    )


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.parametrize(
    "env", [{}, {"SHOP_CONCURRENCY": "12"}], ids=["defaults", "provider far behind"]
)
def test_two_workers_deliver_2000_purchases_on_sigterm(tmp_path, many_files, env):
    def both_have_started():
        return len(list(tmp_path.glob("provider-*.txt"))) == 2

    port = free_port()
    arguments = [*command("uvicorn", SHOP, port), "--workers=2", "--timeout-worker-healthcheck=60"]
    with serving(arguments, port, tmp_path, env=env, ready=both_have_started):
        asyncio.run(buy_at_once(port, 2000))
        assert stored(tmp_path, "tracking") == []
    assert_each_purchase_arrived_once(tmp_path, 2000)


@pytest.mark.parametrize("name", SERVERS)
def test_each_server_delivers_from_http_and_websockets_on_sigterm(name, tmp_path):
    async def visit():
        await buy_at_once(port, 20)
        url, headers = f"ws://{HOST}:{port}/socket", {"x-user": "user-20"}
        async with (
            aiohttp.ClientSession() as session,
            session.ws_connect(url, headers=headers) as ws,
        ):
            await ws.send_json(20)
            assert await ws.receive_json() == "thanks"

    pytest.importorskip("websockets")
    port = free_port()
    with serving(command(name, SHOP, port), port, tmp_path):
        asyncio.run(visit())
        assert stored(tmp_path, "tracking") == []
    assert_each_purchase_arrived_once(tmp_path, 21)


@pytest.mark.parametrize(("loop", "http"), [("asyncio", "h11"), ("uvloop", "httptools")])
def test_no_user_leaks_along_a_keep_alive_connection(loop, http, tmp_path):
    """After a large body, and for a pipelined request, uvicorn starts a task from the last one."""

    def request(query="", header="", size=0):
        head = f"POST /who{query} HTTP/1.1\r\nHost: shop\r\n{header}Content-Length: {size}\r\n\r\n"
        return head.encode() + b"x" * size

    def users(*requests):
        connection.sendall(b"".join(requests))
        text = ""
        while len(found := re.findall(r"<(\w+)>", text)) < len(requests):
            text += connection.recv(65536).decode() or pytest.fail(f"closed after {text}")
        return found

    pytest.importorskip(http)
    port, ada = free_port(), "X-User: ada\r\n"
    arguments = [*command("uvicorn", SHOP, port), "--loop", loop, "--http", http]
    with serving(arguments, port, tmp_path), socket.create_connection((HOST, port)) as connection:
        assert users(request(header=ada, size=2**20)) + users(request()) == ["ada", "None"]
        assert users(request("?name=bob", size=2**20)) + users(request()) == ["bob", "None"]
        pipelined = request(header=ada), request(), request("?name=bob"), request()
        assert users(*pipelined) == ["ada", "None", "bob", "None"]


def test_uvicorn_exits_when_an_exporter_is_set_up_wrongly(tmp_path):
    (tmp_path / "a-file").touch()
    arguments = command("uvicorn", "tests.integrations.shop:broken", str(free_port()))
    done = subprocess.run(
        [sys.executable, "-m", *arguments, "--app-dir", ROOT],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode != 0
    assert re.search("OpenFeature could not start: .*a-file", done.stderr)
