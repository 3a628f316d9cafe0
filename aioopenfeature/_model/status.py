"""What providers and clients say about themselves."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

import attrs

from aioopenfeature.errors import ErrorCode


class ProviderStatus(StrEnum):
    """Whether a provider can answer."""

    NOT_READY = "NOT_READY"
    READY = "READY"
    ERROR = "ERROR"
    STALE = "STALE"
    FATAL = "FATAL"


class ProviderEvent(StrEnum):
    """What a provider can signal."""

    PROVIDER_READY = "PROVIDER_READY"
    PROVIDER_CONFIGURATION_CHANGED = "PROVIDER_CONFIGURATION_CHANGED"
    PROVIDER_ERROR = "PROVIDER_ERROR"
    PROVIDER_STALE = "PROVIDER_STALE"
    PROVIDER_RECONCILING = "PROVIDER_RECONCILING"
    PROVIDER_CONTEXT_CHANGED = "PROVIDER_CONTEXT_CHANGED"


@attrs.frozen
class ProviderEventDetails:
    """What a provider says with an event."""

    flags_changed: list[str] | None = None
    message: str | None = None
    error_code: ErrorCode | None = None
    metadata: Mapping[str, Any] = attrs.field(factory=dict)


@attrs.frozen
class EventDetails(ProviderEventDetails):
    """What a handler receives: the provider's details, and its name."""

    provider_name: str = ""


@attrs.frozen
class Metadata:
    """A provider's identity."""

    name: str


@attrs.frozen
class ClientMetadata:
    """A client's identity."""

    domain: str | None = None
    version: str | None = None

    @property
    def name(self) -> str | None:
        """The domain, under its older name."""
        return self.domain
