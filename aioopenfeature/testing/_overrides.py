"""Flags that a test sets, whatever the provider says."""

from collections.abc import Iterator, Mapping, MutableMapping
from copy import deepcopy
from typing import Any

from aioopenfeature._core.interceptor import Interceptor
from aioopenfeature._core.runners.provider import Resolve
from aioopenfeature._model.flags import FlagResolutionDetails, Reason
from aioopenfeature._model.snapshot import EMPTY
from aioopenfeature._model.typed import as_flag_value
from aioopenfeature.providers._in_memory import InMemoryFlag, InMemoryProvider
from aioopenfeature.testing._attachment import Api, Attachment
from aioopenfeature.testing._matching import FlagKey, key_of


class FlagOverrides(Attachment, MutableMapping[Any, Any]):
    """Answers some flags in place of the providers, for the length of a `with` block.

    It holds for every domain, task and thread of the instance, and can be changed like a dict.
    Hooks, type checks and exposures work as usual.

    Args:
        flags: For each key or `Flag`: a value, which may be an `Enum` or a model; an
            `InMemoryFlag`, for variants and targeting; whole `FlagResolutionDetails`; or an
            exception, which makes the evaluation fail.
        api: The instance. The default is the process-wide one.
    """

    def __init__(self, flags: Mapping[Any, Any] = EMPTY, api: Api = None) -> None:
        if not isinstance(flags, Mapping):
            raise TypeError(f"flags must map keys to values, not be a {type(flags).__name__}")
        super().__init__(api, Interceptor())
        self._given: dict[Any, Any] = {}
        self.update(flags)

    def __setitem__(self, flag_key: FlagKey, value: Any) -> None:
        key = key_of(flag_key)
        if key is None:
            raise TypeError(f"a flag's key must be a string that is not empty, not {flag_key!r}")
        # Each change makes a new mapping, because another thread may be reading the old one.
        self._interceptor.overrides = {**self._interceptor.overrides, key: _resolver(key, value)}
        self._given[key] = value
        self._apply()

    def __delitem__(self, flag_key: FlagKey) -> None:
        key = key_of(flag_key) or flag_key
        del self._given[key]
        answers = self._interceptor.overrides
        self._interceptor.overrides = {name: one for name, one in answers.items() if name != key}
        self._apply()

    def __getitem__(self, flag_key: FlagKey) -> Any:
        return self._given[key_of(flag_key) or flag_key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._given)

    def __len__(self) -> int:
        return len(self._given)

    def __repr__(self) -> str:
        return f"FlagOverrides({self._given!r})"


def _resolver(key: str, given: Any) -> Resolve:
    if isinstance(given, InMemoryFlag):
        return InMemoryProvider({key: given}).resolve
    if isinstance(given, type) and issubclass(given, Exception):
        given = given()
    if not isinstance(given, Exception | FlagResolutionDetails):
        given = as_flag_value(given)
        if not isinstance(given, str | int | float | Mapping | list | tuple):
            raise TypeError(
                f"flag {key!r}: an override is a bool, str, int, float, dict or list, an Enum "
                f"or a model, an InMemoryFlag, FlagResolutionDetails or an exception, not {given!r}"
            )
        given = FlagResolutionDetails(deepcopy(given), reason=Reason.STATIC)

    async def resolve(*_: object) -> FlagResolutionDetails[Any]:
        if isinstance(given, Exception):
            raise given.with_traceback(None)
        answer: FlagResolutionDetails[Any] = given
        # A caller's edit of an object must not change the next answer.
        return deepcopy(answer) if isinstance(answer.value, dict | list) else answer

    return resolve
