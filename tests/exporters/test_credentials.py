"""Credentials that are late, rotated or refused, through the clients' own credential chains."""

import os

import pytest

from aioopenfeature import TrackingEvent
from aioopenfeature.errors import PermanentError, RetryableError
from aioopenfeature.exporters import BigQueryExporter, KinesisExporter, PubSubExporter, SQSExporter
from tests.exporters.services import opened
from tests.support.http import HttpStub, Response
from tests.support.servers import HOST

pytest.importorskip("boto3")
pytestmark = pytest.mark.asyncio

GRANT = b"""<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>current</AccessKeyId><SecretAccessKey>dummy</SecretAccessKey>
<SessionToken>dummy</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""


class AWS(HttpStub):
    """SQS and Kinesis, for one access key, and STS, which grants that key for a token."""

    def __init__(self):
        super().__init__(self._answer)
        self.key, self.refusal, self.sts_error = "current", "ExpiredToken", None
        self.stored = 0

    def _answer(self, request):
        operation = request.headers.get("X-Amz-Target", "").partition(".")[2]
        if not operation and self.sts_error:
            error = f"<ErrorResponse><Error><Code>{self.sts_error}</Code></Error></ErrorResponse>"
            return Response(400, error.encode())
        if not operation:
            return Response(200, GRANT)
        if f"Credential={self.key}/" not in request.headers["Authorization"]:
            return Response(403, {"__type": self.refusal})
        self.stored += operation in ("SendMessageBatch", "PutRecords")
        answer = {"Successful": [{"Id": "0"}], "Records": [{}], "StreamDescriptionSummary": {}}
        return Response(200, answer)


@pytest.fixture
def aws(monkeypatch, tmp_path):
    with AWS() as stub:
        for name in {*os.environ} - {"AWS_EC2_METADATA_DISABLED", "AWS_DEFAULT_REGION"}:
            if name.startswith("AWS_"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ENDPOINT_URL", stub.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG"):
            monkeypatch.setenv(name, str(tmp_path / name))
        yield stub


@pytest.fixture
def save_key(tmp_path):
    return lambda key: (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text(
        f"[default]\naws_access_key_id = {key}\naws_secret_access_key = dummy\n"
    )


@pytest.fixture
def web_identity(aws, monkeypatch, tmp_path):
    (token := tmp_path / "token").write_text("dummy")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(token))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/shop")


@pytest.fixture(params=["sqs", "kinesis"])
def exporter(request, aws):
    return SQSExporter(f"{aws.url}/1/q") if request.param == "sqs" else KinesisExporter("events")


@pytest.mark.parametrize("refusal", ["ExpiredToken", "InvalidClientTokenId"])
async def test_a_rotated_file_is_read_again(aws, exporter, save_key, refusal):
    save_key("current")
    async with opened(exporter):
        aws.key, aws.refusal = "rotated", refusal
        save_key("rotated")
        with pytest.raises(RetryableError, match=refusal):
            await exporter.export([TrackingEvent("a")])
        await exporter.export([TrackingEvent("a")])
    assert aws.stored == 1


async def test_aws_credentials_may_come_late(aws, exporter, save_key):
    with pytest.raises(RetryableError, match="no AWS credentials yet"):
        await exporter.open()
    save_key("current")
    async with opened(exporter):
        await exporter.export([TrackingEvent("a")])
    assert aws.stored == 1


@pytest.mark.slow
@pytest.mark.usefixtures("web_identity")
@pytest.mark.parametrize(
    ("code", "at_the_start"),
    [
        ("IDPCommunicationError", RetryableError),
        ("AccessDenied", PermanentError),
        ("ValidationError", PermanentError),
    ],
)
async def test_an_error_of_sts_is_never_the_events_fault(aws, code, at_the_start):
    exporter = SQSExporter(f"{aws.url}/1/q")
    aws.sts_error = code
    with pytest.raises(at_the_start, match=f"AssumeRoleWithWebIdentity with {code}"):
        await exporter.open()
    aws.sts_error = None
    async with opened(exporter):
        aws.key, aws.sts_error = "none", code  # The session expires, and STS will not renew it.
        with pytest.raises(RetryableError, match="ExpiredToken"):
            await exporter.export([TrackingEvent("a")])
        with pytest.raises(RetryableError, match=code):
            await exporter.export([TrackingEvent("a")])
        aws.key, aws.sts_error = "current", None
        await exporter.export([TrackingEvent("a")])
    assert aws.stored == 1


@pytest.fixture
def no_google_credentials(monkeypatch, tmp_path):
    pytest.importorskip("google.auth")
    # With NO_GCE_CHECK, which tests/conftest.py sets, the client asks no metadata service.
    for name in ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))


@pytest.mark.usefixtures("no_google_credentials")
async def test_google_credentials_may_come_late(pubsub_stand_in, monkeypatch):
    address = f"{HOST}:{pubsub_stand_in.port}"
    exporter = PubSubExporter("events", "shop", endpoint=address)
    with pytest.raises(RetryableError, match="no Application Default Credentials yet"):
        await exporter.open()
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", address)
    async with opened(exporter):
        await exporter.export([TrackingEvent("a")])
    assert len(pubsub_stand_in.requests) == 1


@pytest.mark.usefixtures("no_google_credentials")
@pytest.mark.parametrize(
    ("on_compute_engine", "error"), [(True, RetryableError), (False, PermanentError)]
)
async def test_a_metadata_service_may_name_the_project_late(monkeypatch, on_compute_engine, error):
    auth = pytest.importorskip("google.auth")
    from google.auth import compute_engine, credentials

    found = compute_engine.Credentials if on_compute_engine else credentials.AnonymousCredentials
    monkeypatch.setattr(auth, "default", lambda **_: (found(), None))
    # With no project there is no client, so nothing is sent anywhere.
    with pytest.raises(error, match="no project"):
        await BigQueryExporter("data").open()


@pytest.mark.parametrize(
    ("code", "message", "connections"),
    [
        ("UNAUTHENTICATED", "the key was deleted", 2),
        ("UNAVAILABLE", "Getting metadata from plugin failed with error: invalid_grant", 2),
        ("UNAVAILABLE", "try later", 1),
    ],
)
async def test_a_google_client_is_replaced_if_its_credentials_fail(
    pubsub_stand_in, monkeypatch, code, message, connections
):
    import google.pubsub_v1
    from grpc import StatusCode

    made, make = [], google.pubsub_v1.PublisherClient.__init__
    monkeypatch.setattr(
        google.pubsub_v1.PublisherClient, "__init__", lambda c, **k: made.append(make(c, **k))
    )
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", f"{HOST}:{pubsub_stand_in.port}")
    pubsub_stand_in.publish_errors, pubsub_stand_in.error_text = [StatusCode[code]], message
    async with opened(PubSubExporter("events", "shop")) as exporter:
        with pytest.raises(RetryableError):
            await exporter.export([TrackingEvent("a")])
        await exporter.export([TrackingEvent("a")])
    assert (len(made), len(pubsub_stand_in.requests)) == (connections, 1)
