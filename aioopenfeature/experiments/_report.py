"""What `report` returns."""

from collections.abc import Container, Mapping
from datetime import datetime
from typing import Any

import attrs

from aioopenfeature.experiments._output.html import page
from aioopenfeature.experiments._output.text import text
from aioopenfeature.experiments._result import Findings

#: The attributes of a result that the JSON has only with `detect`.
_NEEDS = ("users_needed", "days_needed")


@attrs.frozen(kw_only=True)
class Report(Findings):
    """An experiment's outcome. `str()` gives the table that the command prints.

    Attributes:
        flag: The flag's key.
        control: The variant that the others are compared with.
        users: The users counted in each variant of the latest step, the control first.
        excluded: How much was left out, by cause.
        srm_p_value: The test of the arms' sizes against the intended split.
        results: One comparison for each metric and variant, in the latest step.
        verdicts: One sentence for each metric.
        warnings: What a reader must know before acting, the gravest first.
        trusted: False when a check says that the comparison is not valid.
        splits: The flag's steps, each with its `weights`, `first` and `last` exposures, `users`
            and `results`.
        segments: For each attribute and each of its values, the `users` and the `results`.
        decision: What to do, going by all the steps.
    """

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints, as plain data."""
        document: dict[str, Any] = plain(self, _NEEDS if self._detect is None else ())
        return document

    def to_html(self) -> str:
        """Return one self-contained page, with plots."""
        return page(self)

    def __str__(self) -> str:
        return text(self)


def plain(value: Any, without: Container[str] = ()) -> Any:
    if attrs.has(type(value)):
        names = (field.name for field in attrs.fields(type(value)))
        public = (name for name in names if not name.startswith("_") and name not in without)
        return {name: plain(getattr(value, name), without) for name in public}
    if isinstance(value, Mapping):
        return {key: plain(item, without) for key, item in value.items()}
    if isinstance(value, tuple):
        return [plain(item, without) for item in value]
    return value.isoformat() if isinstance(value, datetime) else value
