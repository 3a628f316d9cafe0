"""Removing private attributes, at any depth, from contexts and details."""

from collections.abc import Iterable
from typing import Any, TypeVar

from aioopenfeature._model.snapshot import ITEM_BYTES, FrozenDict, size_of
from aioopenfeature._model.structure import EvaluationContext, TrackingEventDetails

S = TypeVar("S", EvaluationContext, TrackingEventDetails)


class PrivateAttributes:
    """Names to remove. A dot may be part of a key, or lead into a mapping: both are removed."""

    __slots__ = ("_inner", "_keys", "_names")

    def __init__(self, names: Iterable[str]) -> None:
        self._names = frozenset(names)
        paths: dict[str, list[str]] = {}
        for name in self._names:
            for dot in (index for index, character in enumerate(name) if character == "."):
                paths.setdefault(name[:dot], []).append(name[dot + 1 :])
        self._inner = {key: PrivateAttributes(rest) for key, rest in paths.items()}
        self._keys = self._names.union(paths)

    def paths(self) -> "PrivateAttributes":
        """Return only the names that have a dot."""
        return PrivateAttributes(name for name in self._names if "." in name)

    def remove_from(self, structure: S) -> S:
        if self._keys.isdisjoint(structure._fields):
            return structure
        sizes: list[int] = []
        kept = self._from_mapping(structure._fields, sizes)
        size = max(structure._size - sum(sizes), 0)
        return structure._of(structure._primary, kept, structure._problem, size, structure._is_flat)

    def _from_mapping(self, mapping: dict[str, Any], sizes: list[int]) -> dict[str, Any]:
        """Copy a mapping without these names, adding the size of each removed field to `sizes`."""
        kept = dict(mapping)
        for key in self._keys.intersection(mapping):
            if key in self._names:
                sizes.append(ITEM_BYTES + len(key) + size_of(kept.pop(key)))
            else:
                kept[key] = self._inner[key]._from_value(kept[key], sizes)
        return kept

    def _from_value(self, value: Any, sizes: list[int]) -> Any:
        if type(value) is tuple:
            return tuple([self._from_value(item, sizes) for item in value])
        if type(value) is FrozenDict and not self._keys.isdisjoint(value):
            return FrozenDict(self._from_mapping(value, sizes))
        return value
