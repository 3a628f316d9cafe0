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
        # "a.b.c" may be the key "b.c" inside "a", or the key "c" inside "a.b".
        names_inside: dict[str, list[str]] = {}
        for name in self._names:
            for index, character in enumerate(name):
                if character == ".":
                    names_inside.setdefault(name[:index], []).append(name[index + 1 :])
        #: What to remove from the value of each key that a dotted name leads into.
        self._inner = {key: PrivateAttributes(names) for key, names in names_inside.items()}
        #: The keys that are removed or led into. A mapping that has none of them is left alone.
        self._keys = self._names.union(names_inside)

    def paths(self) -> "PrivateAttributes":
        """Return only the names that have a dot."""
        return PrivateAttributes(name for name in self._names if "." in name)

    def remove_from(self, structure: S) -> S:
        if self._keys.isdisjoint(structure._fields):
            return structure
        removed_sizes: list[int] = []
        kept = self._from_mapping(structure._fields, removed_sizes)
        size = max(structure._size - sum(removed_sizes), 0)
        return structure._of(structure._special, kept, structure._problem, size, structure._is_flat)

    def _from_mapping(self, mapping: dict[str, Any], sizes: list[int]) -> dict[str, Any]:
        """Copy a mapping without these names, adding the size of each removed field to `sizes`."""
        kept = dict(mapping)
        for key in self._keys.intersection(mapping):
            if key in self._names:
                removed = kept.pop(key)
                sizes.append(ITEM_BYTES + len(key) + size_of(removed))
            else:
                kept[key] = self._inner[key]._from_value(kept[key], sizes)
        return kept

    def _from_value(self, value: Any, sizes: list[int]) -> Any:
        if type(value) is tuple:
            return tuple([self._from_value(item, sizes) for item in value])
        if type(value) is FrozenDict and not self._keys.isdisjoint(value):
            return FrozenDict(self._from_mapping(value, sizes))
        return value
