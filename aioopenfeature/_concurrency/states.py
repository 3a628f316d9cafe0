"""Refusing a move that a state machine does not have."""

from collections.abc import Collection, Mapping
from enum import Enum
from typing import TypeVar

S = TypeVar("S", bound=Enum)


def checked_move(moves: Mapping[S, Collection[S]], old: S, new: S) -> S:
    """Return `new`, if it is `old` or one of the states that `moves` allows after `old`."""
    if new is not old and new not in moves[old]:
        raise RuntimeError(f"{old} cannot become {new}")
    return new
