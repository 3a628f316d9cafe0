"""SeaweedFS, Azurite and a GCS emulator on loopback, each with its vendor's client as reader."""

import base64
import json
import os
import sys
from contextlib import closing, suppress
from uuid import uuid4

import pytest

from tests.exporters.files.support import parse
from tests.support.pages import ROOT
from tests.support.servers import HOST, free_port, server

SETUP = ".ci/setup/object-stores.sh"
SECRET = base64.b64encode(b"a key that opens only the test servers").decode()


class Store:
    """One bucket on a server. `download(prefix)` gives the bytes of each key under a prefix."""

    def __init__(self, scheme, port, config, download):
        self.scheme, self.port, self._config, self._download = scheme, port, config, download

    def config(self, port=None, secret=SECRET):
        return self._config(f"http://{HOST}:{port or self.port}", secret)

    def new_url(self):
        return f"{self.scheme}://events/{uuid4().hex}"

    def objects(self, url):
        prefix = url.split("/", 3)[3] + "/"
        return {key.removeprefix(prefix): data for key, data in sorted(self._download(prefix))}

    def rows(self, url):
        return [row for key, data in self.objects(url).items() for row in parse(key, data)]


def _program(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set: {SETUP} sets it")


def _module(name):
    return pytest.importorskip(name, reason=f"{name} is missing: {SETUP} installs it")


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    weed, boto3 = _program("AIOOPENFEATURE_TEST_WEED"), _module("boto3")
    folder = tmp_path_factory.mktemp("seaweedfs")
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": SECRET}], "actions": can}
        for name, can in [("admin", ["Admin", "Read", "Write", "List"]), ("writer", ["Write"])]
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{s}.port{g}" for s in ("master", "volume", "filer", "s3") for g in ("", ".grpc")]
    ports = {}
    while len(set(ports.values())) < len(names):
        ports = {name: free_port() for name in names}
    command = [
        *(weed, "server", f"-dir={folder}", f"-ip={HOST}", f"-ip.bind={HOST}"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=50"),
        *("-s3", "-s3.port.iceberg=0", f"-s3.config={folder}/s3.json"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    client = boto3.client(
        "s3",
        endpoint_url=f"http://{HOST}:{ports['s3.port']}",
        aws_access_key_id="admin",
        aws_secret_access_key=SECRET,
        region_name="us-east-1",
    )

    def ready():  # The port opens well before a volume can take an object of some size.
        with suppress(client.exceptions.ClientError):
            client.create_bucket(Bucket="events")
        with suppress(client.exceptions.ClientError):
            return client.put_object(Bucket="events", Key="ready", Body=bytes(2**20))

    def config(endpoint, secret):
        return {"endpoint": endpoint, "access_key_id": "admin", "secret_access_key": secret}

    def download(prefix):
        for item in client.list_objects_v2(Bucket="events", Prefix=prefix).get("Contents", []):
            yield item["Key"], client.get_object(Bucket="events", Key=item["Key"])["Body"].read()

    with closing(client), server(command, ports["s3.port"], ready=ready, cwd=folder):
        yield Store("s3", ports["s3.port"], config, download)


@pytest.fixture(scope="session")
def azure(tmp_path_factory):
    azurite, blob = _program("AIOOPENFEATURE_TEST_AZURITE"), _module("azure.storage.blob")
    port = free_port()
    command = [
        *(azurite, "--blobHost", HOST, "--blobPort", port, "--inMemoryPersistence"),
        *("--disableTelemetry", "--skipApiVersionCheck", "--silent"),
    ]
    credential = {"account_name": "tests", "account_key": SECRET}

    def config(endpoint, secret):
        return {**credential, "endpoint": f"{endpoint}/tests", "account_key": secret}

    def download(prefix):
        for name in client.list_blob_names(name_starts_with=prefix):
            yield name, client.download_blob(name).readall()

    accounts = {"AZURITE_ACCOUNTS": f"tests:{SECRET}"}
    with (
        server(command, port, env=accounts, cwd=tmp_path_factory.mktemp("azurite")),
        blob.ContainerClient(f"http://{HOST}:{port}/tests", "events", credential) as client,
    ):
        client.create_container()
        yield Store("az", port, config, download)


@pytest.fixture(scope="session")
def gcs():
    _module("gcp_storage_emulator")
    storage, credentials = _module("google.cloud.storage"), _module("google.auth.credentials")
    port = free_port()
    client = storage.Client(
        "tests",
        credentials.AnonymousCredentials(),
        client_options={"api_endpoint": f"http://{HOST}:{port}"},
    )

    def config(endpoint, secret):
        empty = dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
        key = {**empty, "gcs_base_url": endpoint, "disable_oauth": True}
        return {"base_url": endpoint, "service_account_key": json.dumps(key)}

    def download(prefix):
        for item in client.list_blobs("events", prefix=prefix):
            # A listed blob's link leads to where it was uploaded, which may be a failing proxy.
            yield item.name, item.bucket.blob(item.name).download_as_bytes(raw_download=True)

    with (
        closing(client),
        server([sys.executable, "-m", "tests.exporters.files.gcs_emulator", port], port, cwd=ROOT),
    ):
        client.create_bucket("events")
        yield Store("gs", port, config, download)


@pytest.fixture(
    params=[pytest.param(one, marks=pytest.mark.slow) for one in ("s3", "azure", "gcs")]
)
def store(request):
    return request.getfixturevalue(request.param)
