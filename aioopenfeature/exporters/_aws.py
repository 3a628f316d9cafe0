"""What the SQS and Kinesis exporters share: the boto3 client and its errors."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar
from urllib.parse import SplitResult, urlsplit

from aioopenfeature._contracts.checks import check_text
from aioopenfeature._contracts.delivery import Delivery
from aioopenfeature._contracts.exporter import Accept
from aioopenfeature._extras import needs_extra
from aioopenfeature.errors import BatchRejectedError, BatchTooLargeError, RetryableError
from aioopenfeature.exporters._client import CredentialsError, SetupError, check_client
from aioopenfeature.exporters._requests import RequestExporter

#: Codes that AWS sends with a status of 400, although trying again may help.
_TRANSIENT = re.compile(r"Throttl|LimitExceeded|ThroughputExceeded|Timeout|Internal")
BAD_EVENT = re.compile(r"InvalidMessageContents|InvalidParameterValue|InvalidArgument|Validation")
#: Credentials that have expired, and an identity provider that STS could not reach.
_RENEWABLE = re.compile(r"Expired|IDPCommunicationError|InvalidIdentityToken")
#: An error may also name another operation, by which botocore was getting credentials for ours.
_OPERATIONS = ("SendMessageBatch", "GetQueueAttributes", "PutRecords", "DescribeStreamSummary")


class AWSExporter(RequestExporter[Any]):
    _service: ClassVar[str]
    _operation: ClassVar[str]

    def __init__(
        self,
        *,
        region: str | None,
        implied_region: str | None,
        endpoint_url: str | None,
        profile: str | None,
        client: Any,
        name: str | None,
        kinds: Iterable[str],
        delivery: Delivery | None,
        accept: Accept,
    ) -> None:
        super().__init__(client, name=name, kinds=kinds, delivery=delivery, accept=accept)
        with needs_extra(self._service, type(self).__name__):
            import boto3  # noqa: F401
        options = {"region": region, "endpoint_url": endpoint_url, "profile": profile}
        check_client(client, self._operation, f"a boto3 client for {self._service}", **options)
        for option, value in options.items():
            if value is not None:
                check_text(option, value)
        if endpoint_url is not None:
            check_url("endpoint_url", endpoint_url)
        self._region = region or implied_region
        self._endpoint_url = endpoint_url
        self._profile = profile

    def _connect(self) -> Any:
        import boto3
        from botocore.config import Config

        config = Config(
            retries={"total_max_attempts": 1},
            connect_timeout=self._timeout,
            read_timeout=self._timeout,
            max_pool_connections=self.max_concurrency,
        )
        # boto3's default session is not safe to share between threads.
        session = boto3.Session(profile_name=self._profile, region_name=self._region)
        return session.client(self._service, endpoint_url=self._endpoint_url, config=config)

    def _disconnect(self, client: Any) -> None:
        client.close()

    def _translate(self, error: Exception) -> Exception | None:
        from botocore import exceptions

        if isinstance(error, exceptions.ClientError):
            return self._translate_answer(error)
        if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
            return RetryableError(f"no answer from {self._service} ({type(error).__name__})")
        # A machine's metadata service may start later than the application does.
        if isinstance(error, exceptions.NoCredentialsError):
            return CredentialsError("there are no AWS credentials yet")
        if isinstance(
            error, exceptions.CredentialRetrievalError | exceptions.MetadataRetrievalError
        ):
            return CredentialsError("the source of the AWS credentials did not give any")
        if isinstance(error, exceptions.ParamValidationError):  # Its message quotes the request.
            return SetupError(f"boto3 refused a request to {self._service}: check its version")
        if isinstance(error, exceptions.BotoCoreError | FileNotFoundError | PermissionError):
            return SetupError(f"{self._service}: {error}")
        return None

    def _translate_answer(self, error: Any) -> Exception:
        code, operation = _code(error), error.operation_name
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
        text = f"AWS answered {operation} with {code} (HTTP {status})"
        if _RENEWABLE.search(code):
            return CredentialsError(text)
        if status >= 500 or status in (408, 429) or _TRANSIENT.search(code):
            return RetryableError(text)
        if operation not in _OPERATIONS:
            return SetupError(f"{text}: check the role and the credentials")
        if status == 413 or code.endswith("BatchRequestTooLong"):
            return BatchTooLargeError(text)
        if BAD_EVENT.search(code):  # The message may quote the event.
            return BatchRejectedError(text)
        return SetupError(f"{text}: check the destination, the region and the credentials")


@contextmanager
def if_permitted() -> Iterator[None]:
    """Skip a look at the destination that a role which may only write is refused."""
    from botocore.exceptions import ClientError

    try:
        yield
    except ClientError as error:
        # Kinesis allows few such calls a second, which a fleet that starts together exceeds.
        refused = _code(error).startswith(("AccessDenied", "LimitExceeded"))
        if not (refused and error.operation_name in _OPERATIONS):
            raise


def check_url(name: str, value: object) -> SplitResult:
    """Parse an HTTP URL. The error never repeats it."""
    text = check_text(name, value)
    try:
        url = urlsplit(text)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in url.netloc or re.search(r"\s", text):
        raise ValueError(f"{name} must be an http:// or https:// URL, with no login and no spaces")
    return url


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))
