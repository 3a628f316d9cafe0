"""What `overview` returns."""

from typing import Any

import attrs

from aioopenfeature.experiments._overview.findings import Summaries
from aioopenfeature.experiments._overview.html import page
from aioopenfeature.experiments._overview.text import text
from aioopenfeature.experiments._report import plain


@attrs.frozen(kw_only=True)
class Overview(Summaries):
    """Everything in a source. `str()` gives the text that the command prints.

    Attributes:
        flags: Each flag's `flag`, `running`, `users`, `weights`, `last_exposure`, `control`,
            `decision`, `note` and `warnings`. Those that need attention come first.
        events: Each tracking event's `name`, `count` and `last`, and whether it has `stopped`.
        warnings: What is wrong with the data as a whole.
    """

    def to_dict(self) -> dict[str, Any]:
        """Return what `--json` prints, as plain data."""
        document: dict[str, Any] = plain(self)
        return document

    def to_html(self) -> str:
        """Return one self-contained page."""
        return page(self)

    def __str__(self) -> str:
        return text(self)
