"""How chance placed a user in one of a flag's variants."""

from collections.abc import Mapping
from math import inf
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr

from aioopenfeature._model.snapshot import FrozenDict, freeze_mapping, size_of


class _Weights(FrozenDict):
    """Weights that have been checked, so that another `Split` can share them at no cost."""

    __slots__ = ("_hash", "size")

    def __init__(self, given: object) -> None:
        if not isinstance(given, Mapping):
            raise TypeError(f"a split's weights must be a mapping, not a {type(given).__name__}")
        super().__init__(freeze_mapping(given, "a split's weights"))
        are_numbers = all(type(weight) in (int, float) for weight in self.values())
        are_all_kept = len(self) == len(given)  # A snapshot leaves out what it cannot carry.
        if not (are_numbers and are_all_kept):
            raise TypeError("a split's weights must give each variant one number")
        if not any(self.values()) or not all(0 <= weight < inf for weight in self.values()):
            raise ValueError("a split's weights must be finite, 0 or more, and not all 0")
        self._hash = super().__hash__()
        self.size = size_of(self)

    def __hash__(self) -> int:  # type: ignore[override]
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return _Weights, (dict(self),)


class Split(Struct, frozen=True, gc=False, cache_hash=True):
    """Says that chance chose the variant. A provider gives it with its answer.

    Args:
        weights: Each variant's intended share, in any scale.
        unit: None if the targeting key was hashed. Otherwise opaque text that is equal for all
            who share the hashed value, such as an organisation. It is never that value itself.
    """

    weights: Mapping[str, float]
    unit: str | None = None

    def __post_init__(self) -> None:
        if type(self.weights) is not _Weights:
            force_setattr(self, "weights", _Weights(self.weights))
        if self.unit is not None and type(self.unit) is not str:
            raise TypeError(f"a split's unit must be text, not a {type(self.unit).__name__}")

    def _measure(self) -> int:
        """Estimate its bytes in memory."""
        weights: Any = self.weights  # `__post_init__` has made them `_Weights`.
        size: int = weights.size
        return size + len(self.unit or "")
