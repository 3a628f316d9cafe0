"""`accept=` on the file, object-store and webhook exporters, given in a configuration file."""

import pytest

from aioopenfeature import OpenFeature
from tests.exporters.files.support import parse, rows
from tests.support.http import HttpStub, Response

pytest.importorskip("obstore")
pytest.importorskip("httpx2")

CONFIG = """
[[exporters]]
plugin = "file"
directory = '{folder}'
accept = ["shop.*", "checkout"]

[[exporters]]
plugin = "webhook"
url = "{url}/hook"
accept = "shop.buy"

[[exporters]]
plugin = "object-store"
url = "s3://events"
config = {{ endpoint = "{url}", access_key_id = "dummy", secret_access_key = "dummy" }}
accept = ["visit"]
"""


@pytest.mark.anyio
async def test_each_exporter_gets_only_what_its_patterns_match(tmp_path):
    with HttpStub(lambda _: Response(200, headers={"ETag": '"1"'})) as stub:
        path = tmp_path / "aioopenfeature.toml"
        path.write_text(CONFIG.format(folder=tmp_path / "events", url=stub.url))
        async with OpenFeature.from_config(path) as api:
            for name in ("shop.buy", "shop.view", "visit"):
                await api.get_client().track(name)
    (hook,), (upload,) = ([r for r in stub.requests if r.method == m] for m in ("POST", "PUT"))
    assert [row["key"] for row in rows(tmp_path / "events")] == ["shop.buy", "shop.view"]
    assert [event["key"] for event in hook.json["events"]] == ["shop.buy"]
    assert [row["key"] for row in parse(upload.path, upload.body)] == ["visit"]
