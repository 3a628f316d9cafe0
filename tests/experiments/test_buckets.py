"""The report on a bucket's URL, with the emulators that the exporter is tested on."""

import json
import os
import tempfile
from contextlib import ExitStack, closing

import pytest

from aioopenfeature._cli import main
from aioopenfeature.exporters import ObjectStoreExporter
from tests.experiments.events import arm, ask, assert_same, export, messy, write
from tests.exporters.files.stores import SECRET, azure, gcs, s3, store  # noqa: F401
from tests.support.servers import Proxy

pytestmark = pytest.mark.slow
#: How the names of the variables begin that obstore reads for each kind of store.
PREFIXES = {"s3": "AWS_", "az": "AZURE_STORAGE_", "gs": "GOOGLE_"}


@pytest.fixture
def bucket(monkeypatch):
    """Gives the environment the settings for an emulator, as a user would for a real store."""

    def configure(store, **changes):  # noqa: F811
        for name in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_"))]:
            monkeypatch.delenv(name)
        prefix = PREFIXES[store.scheme]
        for setting, value in store.config(**changes).items():
            monkeypatch.setenv(prefix + setting.upper(), value)
        monkeypatch.setenv(f"{prefix.removesuffix('STORAGE_')}ALLOW_HTTP", "true")
        return store.new_url()

    return configure


def upload(store, url, events, format="jsonl", **options):  # noqa: F811
    export(ObjectStoreExporter(url, format=format, config=store.config(), **options), events)


def put(store, url, key, data):  # noqa: F811
    import obstore.store

    obstore.store.from_url(url, config=store.config(), client_options={"allow_http": True}).put(
        key, data, use_multipart=False
    )


def test_a_bucket_gives_what_a_folder_gives(store, bucket, tmp_path):  # noqa: F811
    url, events, steps = bucket(store), messy(), []
    upload(store, url, events[::3], "parquet")
    upload(store, url, events[1::3], "csv")
    upload(store, url, events[2::3], compression="gzip")
    upload(store, f"{url}-beside", arm("on", 9))
    assert_same(ask(f"{url}/", progress=steps.append), ask(write(tmp_path, events)))
    bars = [step for step in steps if step.startswith("Downloading")]
    assert bars[0].startswith("Downloading [--------------------]   0% of 60 objects")
    assert bars[-1].startswith("Downloading [####################] 100% of 60 objects")


def test_a_url_may_name_an_object_or_a_glob_and_no_object_counts_twice(s3, bucket):  # noqa: F811
    url = bucket(s3)
    for folder, variant in (("2026/a", "off"), ("2026/b", "on"), ("2027/a", "bold")):
        upload(s3, f"{url}/{folder}", arm(variant, 2, 1))
    assert ask(f"{url}/*/a").users == {"off": 2, "bold": 2}
    assert ask(f"{url}/202[6]/**/*.jsonl").users == {"off": 2, "on": 2}
    assert ask([f"{url}/2026/a/{key}" for key in s3.objects(f"{url}/2026/a")]).users == {"off": 2}
    assert ask([url, f"{url}/2026"]).excluded["duplicate_events"] == 0
    with pytest.raises(FileNotFoundError, match=r"no object matches 's3://events/.*/202'"):
        ask(f"{url}/202")


def test_large_and_foreign_objects_leave_no_copy(s3, bucket, tmp_path, monkeypatch):  # noqa: F811
    url, scratch = bucket(s3), tmp_path / "scratch"
    files = write(tmp_path / "events", arm("off", 40, 9) + arm("on", 40, 7)).iterdir()
    lines = [line for file in files for line in file.read_bytes().splitlines()]
    put(s3, url, "100% é+ & co.jsonl", (b" " * 200_000 + b"\n").join(lines))
    put(s3, url, "logo.png", b"\x89PNG\0\0")
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    result = ask(url, "buy")
    assert (result.users, result.results[0].mean) == ({"off": 40, "on": 40}, 7 / 40)
    assert result.warnings == (f"Skipped 1 file: {url}/logo.png (not text).",)
    assert not list(scratch.iterdir())


def test_an_object_that_goes_after_the_listing_is_skipped(s3, bucket):  # noqa: F811
    import obstore.store

    url = bucket(s3)
    upload(s3, url, arm("off", 2, 1))
    put(s3, url, "expiring", b"{}")

    def expire(step):
        if " 0% " in step:
            obstore.store.from_url(url).delete("expiring")

    result = ask(url, "buy", progress=expire)
    assert result.users == {"off": 2}
    assert f"Skipped 1 file: {url}/expiring (not a regular file, or gone)." in result.warnings


def test_a_key_that_cannot_be_listed_is_named(s3, bucket):  # noqa: F811
    import boto3

    url, config = bucket(s3), s3.config()
    client = boto3.client("s3", endpoint_url=config["endpoint"], region_name="us-east-1")
    with closing(client):
        client.put_object(Bucket="events", Key=f"{url.rpartition('/')[2]}/a\tb", Body=b"{}")
    with pytest.raises(OSError, match=r"a\\tb.*; move that object out of the folder"):
        ask(url)


def test_an_endpoint_without_tls_says_what_it_needs(s3, bucket, monkeypatch):  # noqa: F811
    url = bucket(s3)
    monkeypatch.delenv("AWS_ALLOW_HTTP")
    monkeypatch.setattr("aioopenfeature.experiments._reading.buckets._PAUSES", ())
    with pytest.raises(OSError, match="an http:// endpoint needs AWS_ALLOW_HTTP"):
        ask(url)


def test_a_download_outlasts_a_short_outage(s3, bucket, monkeypatch):  # noqa: F811
    with Proxy(s3.port) as proxy, ExitStack() as outage:
        url = bucket(s3, port=proxy.port)
        upload(s3, url, arm("off", 2, 1))
        pauses = []

        def fail_from_the_first_download(step):
            if " 0% " in step:
                outage.enter_context(proxy.outage())

        class Clock:
            def sleep(seconds):
                pauses.append(seconds)
                outage.close()

        monkeypatch.setattr("aioopenfeature.experiments._reading.buckets.time", Clock)
        assert ask(url, progress=fail_from_the_first_download).users == {"off": 2}
    assert pauses


def test_the_command_reads_a_bucket_and_keeps_a_wrong_secret_to_itself(s3, bucket, capsys):  # noqa: F811
    url = bucket(s3)
    upload(s3, url, arm("off", 2, 1))
    command = ["report", url, "--flag", "f", "--control", "off", "--metric", "buy", "--json"]
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["users"] == {"off": 2}
    bucket(s3, secret=SECRET[::-1])
    assert main(command) == 1
    error = capsys.readouterr().err
    assert f"cannot read {url}" in error
    assert "SignatureDoesNotMatch" in error
    assert SECRET[::-1] not in error
