"""The other way over the bridge: code that calls the official SDK is served by an instance."""

from enum import Enum
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from aioopenfeature import api as process_wide
from aioopenfeature._contracts.checks import check_instance, check_text
from aioopenfeature._extras import needs_extra
from aioopenfeature._model.snapshot import as_name

if TYPE_CHECKING:
    from openfeature.provider import FeatureProvider


@runtime_checkable
class _Instance(Protocol):
    def get_client(self, domain: str | None = ...) -> Any: ...

    def get_sync_client(self, domain: str | None = ...) -> Any: ...


def as_official_provider(
    api: _Instance | ModuleType | None = None, domain: str | Enum | None = None
) -> "FeatureProvider":
    """Return a provider for `openfeature.api.set_provider` that is served by an instance.

    Calls through the official SDK then get the instance's flags, contexts and hooks, and their
    exposures and tracking events go to its sinks. The official SDK never starts or stops it.

    Args:
        api: The instance. The default is the process-wide one.
        domain: The domain whose provider answers.
    """
    with needs_extra("bridge", "as_official_provider"):
        from aioopenfeature.bridge._instance_provider import InstanceProvider
    instance: object = process_wide if api is None else api
    check_instance("api", instance)
    if not isinstance(instance, _Instance):
        given = getattr(instance, "__name__", f"a {type(instance).__name__}")
        raise TypeError(f"api must be an OpenFeature instance or aioopenfeature.api, not {given}")
    name = None if domain is None else check_text("domain", as_name(domain) or domain)
    return InstanceProvider(instance.get_client(name), instance.get_sync_client(name))
