"""Flags in a folder: `new-checkout.json` holds the value of the flag `new-checkout`."""

import json
from pathlib import Path
from typing import Any

import anyio

from aioopenfeature import (
    EvaluationContext,
    FlagResolutionDetails,
    FlagType,
    Provider,
    ProviderEvent,
    Reason,
)
from aioopenfeature.errors import FlagNotFoundError


class FolderProvider(Provider):
    name = "folder"

    def __init__(self, folder: str | Path, poll_interval: float = 1.0) -> None:
        self._folder = Path(folder)
        self._poll_interval = poll_interval
        self._flags: dict[str, str] = {}

    async def initialize(
        self, evaluation_context: EvaluationContext, domain: str | None = None
    ) -> None:
        self._flags = await anyio.to_thread.run_sync(self._read)

    async def run(self) -> None:
        while True:
            await anyio.sleep(self._poll_interval)
            try:
                new = await anyio.to_thread.run_sync(self._read)
            except (OSError, ValueError) as error:
                self.emit(ProviderEvent.PROVIDER_STALE, message=str(error))
                continue
            old, self._flags = self._flags, new
            self.emit(ProviderEvent.PROVIDER_READY)  # The SDK ignores it if nothing was wrong.
            if changed := sorted(key for key in old | new if old.get(key) != new.get(key)):
                self.emit(ProviderEvent.PROVIDER_CONFIGURATION_CHANGED, flags_changed=changed)

    async def resolve(
        self,
        flag_key: str,
        default_value: Any,
        evaluation_context: EvaluationContext,
        flag_type: FlagType,
    ) -> FlagResolutionDetails[Any]:
        if flag_key not in self._flags:
            raise FlagNotFoundError(f"there is no {flag_key}.json")
        # Parsed for each caller, so that none can change the flag for another.
        return FlagResolutionDetails(json.loads(self._flags[flag_key]), reason=Reason.STATIC)

    def _read(self) -> dict[str, str]:
        files = [file for file in self._folder.iterdir() if file.suffix == ".json"]
        return {file.stem: json.dumps(json.loads(file.read_bytes())) for file in files}
