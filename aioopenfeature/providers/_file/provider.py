"""Flags in a file of flagd's or GO Feature Flag's format, reloaded when it changes."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from aioopenfeature._contracts.checks import check_seconds, check_switch
from aioopenfeature._contracts.provider import HeldFlags, Provider
from aioopenfeature._extras import needs_extra
from aioopenfeature._model.flags import FlagResolutionDetails, FlagType
from aioopenfeature._model.structure import EvaluationContext
from aioopenfeature._wire.http_headers import Headers
from aioopenfeature.errors import GeneralError, ProviderFatalError, ProviderNotReadyError
from aioopenfeature.providers._engine.fields import Checker
from aioopenfeature.providers._engine.flag_set import FlagSet
from aioopenfeature.providers._file.sources import source_of
from aioopenfeature.providers._polling.cache import Cache
from aioopenfeature.providers._polling.live_flags import LiveFlags

_FILE_POLL_SECONDS = 1.0
_URL_POLL_SECONDS = 30.0


class _BrokenFileError(ValueError):
    """The file was read, and its content is refused."""


class FileProvider(Provider):
    """Serves a JSON, YAML or TOML file of flagd's or GO Feature Flag's format.

    Needs the extra `file`. A broken file fails the start, unless there is a cache. A broken edit or
    an outage keeps the last good flags, with the status STALE.

    Args:
        path: The file, or its `https://`, `http://`, `s3://`, `gs://` or `az://` URL. Symbolic
            links are followed afresh at each look.
        poll_interval: Seconds between looks at the file: by default 1, or 30 for a URL. With 0 it
            is read only at the start.
        fractional: The hash of flagd's splits. With "v2", users get the arms that the flagd server
            gives them.
        strict: With False, mistakes are served as the format's own engine serves them, and a
            broken flag fails alone.
        headers: Sent to an HTTP URL's own host; or a `def` or `async def` that returns them.
        cache: A file in which to keep the last good flags. A start that cannot get good flags
            serves these, with the status STALE.
    """

    name = "File Provider"
    answers_from_memory = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        poll_interval: float | None = None,
        fractional: Literal["v2", "v3"] = "v3",
        strict: bool = True,
        headers: Headers | None = None,
        cache: str | os.PathLike[str] | None = None,
    ) -> None:
        with needs_extra("file", "FileProvider"):
            from aioopenfeature.providers._engine.flagd.fractional import Hashing
            from aioopenfeature.providers._file.formats import definitions_in
        if fractional not in list(Hashing):
            raise ValueError(f'fractional must be "v2" or "v3", not {fractional!r}')
        self._strict = check_switch("strict", strict)
        self._source = source = source_of(path, headers)
        self._definitions_in = partial(definitions_in, source.suffix, Hashing(fractional))
        if poll_interval is None:
            poll_interval = _URL_POLL_SECONDS if source.is_remote else _FILE_POLL_SECONDS
        interval = check_seconds("poll_interval", poll_interval, zero=True, endless=False)
        saved = None if cache is None else Cache(cache, source.identity)
        if saved is not None and os.path.realpath(saved.path) == os.path.realpath(source.name):
            raise ValueError("cache must be another file than path")
        self._live = LiveFlags(self, source, self._build, interval=interval, cache=saved)
        #: With no polling, stale flags would stay stale. So such a file must be good at each start,
        #: but for a forked child's, which goes on where its parent was.
        self._is_read_once = not (interval or source.is_remote or saved)
        self._is_shut_down = False
        #: What a file that is refused or missing raises. After an outage at the start the
        #: application is running, and so the provider goes on trying.
        self._refused: type[ProviderFatalError | GeneralError] = ProviderFatalError

    async def initialize(
        self, evaluation_context: EvaluationContext, domain: str | None = None
    ) -> None:
        try:
            await self._live.start(must_be_fresh=self._is_read_once and self._is_shut_down)
        except ConnectionError as error:
            self._refused = GeneralError
            raise GeneralError(str(error)) from None
        except _BrokenFileError as error:
            advice = "`aioopenfeature check` lists every mistake"
            if self._strict:
                advice += ", and with strict=False a broken flag fails alone"
            raise self._refused(f"{error} ({advice})") from None
        except (OSError, ValueError) as error:
            raise self._refused(str(error)) from None
        self._is_shut_down = False

    async def run(self) -> None:
        await self._live.poll()

    async def shutdown(self) -> None:
        """Stop reading the file. The flags stay, since the next event loop is likely to come."""
        self._is_shut_down = True
        await self._live.close()

    async def resolve(
        self,
        flag_key: str,
        default_value: Any,
        evaluation_context: EvaluationContext,
        flag_type: FlagType,
    ) -> FlagResolutionDetails[Any]:
        flags = self._live.current
        if flags is None:
            raise ProviderNotReadyError(f"{self._source.name} has not been read yet")
        return flags.resolve(flag_key, default_value, evaluation_context, flag_type)

    async def resolve_all(
        self, evaluation_context: EvaluationContext
    ) -> Mapping[str, FlagResolutionDetails[Any]]:
        flags = self._live.current
        if flags is None:
            raise ProviderNotReadyError(f"{self._source.name} has not been read yet")
        return flags.resolve_all(evaluation_context)

    def _held_flags(self) -> HeldFlags | None:
        return self._live.held

    def _build(self, content: bytes, previous: FlagSet | None) -> FlagSet:
        try:
            return FlagSet(self._definitions_in(content, Checker(strict=self._strict)), previous)
        except RecursionError:
            raise _BrokenFileError(f"{self._source.name}: nested too deeply") from None
        except Exception as error:  # Whatever a file provokes, the last good flags must stay.
            raise _BrokenFileError(f"{self._source.name}: {error}") from None
