"""What overrides and recorders share: they act on an instance for the length of a `with` block."""

from types import ModuleType
from typing import Self, TypeAlias

from aioopenfeature import api as process_wide
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.interceptor import Interceptor
from aioopenfeature._core.operations import Operations

#: An instance; or, for the process-wide one, the module `aioopenfeature.api` or None.
Api: TypeAlias = OpenFeature | ModuleType | None


def _instance_of(api: object) -> OpenFeature:
    if api is None or api is process_wide:
        api = process_wide._instance
    if not isinstance(api, OpenFeature):
        given = "that class" if isinstance(api, type) else f"a {type(api).__name__}"
        raise TypeError(f"api must be an OpenFeature instance or aioopenfeature.api, not {given}")
    return api


class Attachment:
    """Keeps an interceptor at work on one or two instances, inside a `with` block."""

    def __init__(self, api: Api, interceptor: Interceptor) -> None:
        self._instances = {_instance_of(api)}
        self._interceptor = interceptor
        self._is_attached = False
        self._was_attached = False

    def _with_process_wide(self) -> Self:
        self._instances.add(_instance_of(None))
        return self

    def __enter__(self) -> Self:
        if self._is_attached:
            raise RuntimeError(f"this {type(self).__name__} is already in a `with` block")
        self._is_attached = self._was_attached = True
        self._apply()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._is_attached = False
        for instance in self._instances:
            Operations(instance).release(self._interceptor)

    def _apply(self) -> None:
        """Have the instances follow the interceptor as it is now, if the block is open."""
        if self._is_attached:
            for instance in self._instances:
                Operations(instance).intercept(self._interceptor)
