"""Flags in a file of flagd's or GO Feature Flag's format, reloaded when it changes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import anyio

from aioopenfeature._concurrency.threads import ThreadPool
from aioopenfeature._contracts.checks import check_seconds, check_switch, check_text
from aioopenfeature._contracts.provider import Provider
from aioopenfeature._extras import needs_extra
from aioopenfeature._model.flags import FlagResolutionDetails, FlagType
from aioopenfeature._model.log import logger
from aioopenfeature._model.status import ProviderEvent
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature.errors import ProviderFatalError, ProviderNotReadyError

if TYPE_CHECKING:
    from aioopenfeature.providers._engine.flag_set import FlagSet

#: A changed file must read the same after this long: half of a YAML file can be valid YAML.
_SETTLE_SECONDS = 0.05


class FileProvider(Provider):
    """Serves a JSON, YAML or TOML file of flagd's or GO Feature Flag's format.

    Needs the extra `file`. A broken file fails the start. A broken edit keeps the last good flags,
    with the status STALE.

    Args:
        path: The file. Symbolic links are followed afresh at each look.
        poll_interval: Seconds between looks at the file. With 0 it is read only at the start.
        fractional: The hash of flagd's splits. With "v2", users get the arms that the flagd server
            gives them.
        strict: With False, mistakes are served as the format's own engine serves them, and a
            broken flag fails alone.
    """

    name = "File Provider"
    answers_from_memory = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        poll_interval: float = 1.0,
        fractional: Literal["v2", "v3"] = "v3",
        strict: bool = True,
    ) -> None:
        with needs_extra("file", "FileProvider"):
            from aioopenfeature.providers._engine.flagd.fractional import Hashing
            from aioopenfeature.providers._file.formats import FlagReader
        if fractional not in list(Hashing):
            raise ValueError(f'fractional must be "v2" or "v3", not {fractional!r}')
        self._reader = FlagReader(Hashing(fractional), check_switch("strict", strict))
        text = check_text("path", os.fspath(path) if isinstance(path, os.PathLike) else path)
        self._path = Path(text).expanduser().absolute()
        self._poll_interval = check_seconds(
            "poll_interval", poll_interval, zero=True, endless=False
        )
        self._threads = ThreadPool("flag-file")
        self._flags: FlagSet | None = None
        #: The content that `_flags` came from. Times and sizes can miss an edit; this cannot.
        self._content: bytes | str = ""

    async def initialize(
        self, evaluation_context: EvaluationContext, domain: str | None = None
    ) -> None:
        content = await self._threads.run(self._look)
        try:
            self._flags = await self._threads.run(self._load, content)
            self._content = content
        except ValueError as error:
            # A forked child has its parent's flags, so for it this is a broken edit: `run` says so.
            if self._flags is None or not self._poll_interval:
                raise ProviderFatalError(str(error)) from None

    async def run(self) -> None:
        seen, stale = self._content, False
        while self._poll_interval:
            await anyio.sleep(self._poll_interval)
            content = await self._threads.run(self._look)
            if content == seen:
                continue
            await anyio.sleep(_SETTLE_SECONDS)
            if content == await self._threads.run(self._look):
                seen, stale = content, not await self._reload(content, stale)

    async def shutdown(self) -> None:
        self._flags, self._content = None, ""

    async def resolve(
        self,
        flag_key: str,
        default_value: Any,
        evaluation_context: EvaluationContext,
        flag_type: FlagType,
    ) -> FlagResolutionDetails[Any]:
        flags = self._flags
        if flags is None:
            raise ProviderNotReadyError(f"{self._path} has not been read yet")
        return flags.resolve(flag_key, default_value, evaluation_context, flag_type)

    async def resolve_all(
        self, evaluation_context: EvaluationContext
    ) -> Mapping[str, FlagResolutionDetails[Any]]:
        flags = self._flags
        if flags is None:
            raise ProviderNotReadyError(f"{self._path} has not been read yet")
        return flags.resolve_all(evaluation_context)

    async def _reload(self, content: bytes | str, stale: bool) -> bool:
        try:
            flags = await self._threads.run(self._load, content)
        except ValueError as error:
            logger.warning("Keeping the last good flags: %s", error)
            self.emit(ProviderEvent.PROVIDER_STALE, message=str(error))
            return False
        changed = flags.changes_from(self._flags or flags)
        self._flags, self._content = flags, content
        if stale:
            self.emit(ProviderEvent.PROVIDER_READY)
        if changed:
            self.emit(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, flags_changed=changed)
        return True

    def _look(self) -> bytes | str:
        """Return the file's content, or why it has none."""
        from aioopenfeature.providers._file.syntax import read_bytes

        try:
            return read_bytes(self._path)
        except ValueError as error:
            return str(error)

    def _load(self, content: bytes | str) -> "FlagSet":
        from aioopenfeature.providers._file.syntax import decode

        if isinstance(content, str):
            raise ValueError(f"{self._path}: {content}")
        try:
            return self._reader.compile(decode(content), self._path.suffix, self._flags)
        except RecursionError:
            raise ValueError(f"{self._path}: nested too deeply") from None
        except Exception as error:  # Whatever a file provokes, the last good flags must stay.
            raise ValueError(f"{self._path}: {error}") from None
