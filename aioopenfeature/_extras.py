"""Importing the libraries behind optional extras."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, user: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that names the extra to install."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"{user} needs the extra aioopenfeature[{extra}], which is not installed ({error})",
            name=error.name,
        ) from error
