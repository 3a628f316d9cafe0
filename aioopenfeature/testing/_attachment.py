"""What overrides and recorders share: they act on an instance for the length of a `with` block."""

from types import ModuleType
from typing import Self, TypeAlias

from aioopenfeature import api as process_wide
from aioopenfeature._core.instance import OpenFeature
from aioopenfeature._core.lifetime.runtime import Runtime

#: An instance; or, for the process-wide one, the module `aioopenfeature.api` or None.
Api: TypeAlias = OpenFeature | ModuleType | None


def _runtime_of(api: object) -> Runtime:
    if api is None or api is process_wide:
        api = process_wide._instance
    if not isinstance(api, OpenFeature):
        given = "that class" if isinstance(api, type) else f"a {type(api).__name__}"
        raise TypeError(f"api must be an OpenFeature instance or aioopenfeature.api, not {given}")
    return api._runtime


class Attachment:
    def __init__(self, api: Api) -> None:
        self._runtimes = {_runtime_of(api)}
        self._is_attached = False

    def _with_process_wide(self) -> Self:
        self._runtimes.add(_runtime_of(None))
        return self

    def __enter__(self) -> Self:
        if self._is_attached:
            raise RuntimeError(f"this {type(self).__name__} is already in a `with` block")
        self._set_attached(True)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._set_attached(False)

    def _set_attached(self, attached: bool) -> None:
        self._is_attached = attached
        self._update()

    def _update(self) -> None:
        for runtime in self._runtimes:
            with runtime.lock:
                self._apply(runtime)

    def _apply(self, runtime: Runtime) -> None:
        """Make the runtime agree with `_is_attached`."""
        raise NotImplementedError
