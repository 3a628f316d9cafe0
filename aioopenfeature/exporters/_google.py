"""The errors of Google Cloud's client libraries, for the Pub/Sub and BigQuery exporters."""

import os

from aioopenfeature.errors import BatchRejectedError, BatchTooLargeError, RetryableError
from aioopenfeature.exporters._client import CredentialsError, SetupError

#: Reasons that BigQuery sends with a status of 400 or 403, although trying again may help.
_TRANSIENT = {"rateLimitExceeded", "quotaExceeded", "backendError", "timeout", "tableUnavailable"}


def translate(service: str, error: Exception) -> Exception | None:
    from google.api_core import exceptions as api
    from google.auth import exceptions as auth

    text = f"{service}: {type(error).__name__}"
    if isinstance(error, api.GoogleAPICallError):
        reasons = {str(one.get("reason")) for one in error.errors if isinstance(one, dict)}
        text += f" ({', '.join(sorted(reasons))})" if reasons else ""
        if reasons & _TRANSIENT:
            return RetryableError(text)
        if error.code == 413:
            return BatchTooLargeError(text)
        if isinstance(error, api.FailedPrecondition) or error.code in (401, 403, 404):
            return SetupError(f"{text}: {error.message}")
        if error.code == 503:  # gRPC says here why it could not connect or get a token.
            no_token = "metadata from plugin" in error.message
            return (CredentialsError if no_token else RetryableError)(f"{text}: {error.message}")
        # The message of a bad request may quote the event.
        return BatchRejectedError(text) if error.code == 400 else RetryableError(text)
    if isinstance(error, auth.GoogleAuthError):
        if isinstance(error, auth.TransportError | auth.TimeoutError) or error.retryable:
            return RetryableError(text)
        if isinstance(error.__cause__, auth.TransportError):
            return RetryableError(text)
        # With no file named, they come from a metadata service, which may still be starting.
        named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
        if type(error) is auth.DefaultCredentialsError and not named:
            return CredentialsError(f"{text}: there are no Application Default Credentials yet")
        return SetupError(f"{text}: check the Application Default Credentials")
    if isinstance(error, OSError):  # The errors of `requests` are among these.
        return RetryableError(f"no answer from {text}")
    return None
