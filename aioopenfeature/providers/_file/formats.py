"""Finding out what a flag file is, and compiling it."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import attrs

from aioopenfeature._extras import needs_extra
from aioopenfeature.providers._engine.flag_set import FlagSet
from aioopenfeature.providers._engine.flagd.compiler import compile_flagd
from aioopenfeature.providers._engine.flagd.fractional import Hashing
from aioopenfeature.providers._engine.packing import unpack
from aioopenfeature.providers._file.syntax import Names, is_resource, parse

_HOLDS_FLAGS = re.compile(r'\b(variants|variations|flags"?:)')
_GOFF_FIELDS = {"variations", "defaultRule"}
#: Other products' files, by the fields of one of their flags.
_FOREIGN_FLAGS = {
    "a LaunchDarkly export": {"variations", "fallthrough"},
    "an OpenFeature CLI manifest, which has no rules or variants": {"flagType", "defaultValue"},
    "an Unleash export": {"name", "enabled", "strategies"},
    "a GrowthBook payload": {"defaultValue"},
    "in the format of GO Feature Flag before version 1": {"true", "false", "default"},
}
#: Other files, by their top-level keys.
_FOREIGN_FILES = {
    "a LaunchDarkly flag file": [{"flagValues"}],
    "an Unleash export": [{"features", "featureStrategies"}],
    "a Flagsmith environment": [{"feature_states"}],
    "a Flipt file": [{"namespace", "flags"}],
    "an AWS AppConfig profile": [{"flags", "values", "version"}],
    "an Azure App Configuration file": [{"feature_management"}, {"FeatureManagement"}],
    "a Statsig export": [{"feature_gates"}],
    "a Split export": [{"splits", "till"}],
    "the relay proxy's settings, whose retriever names the flag file": [
        {"retriever"},
        {"retrievers"},
        {"flagSets"},
    ],
    "aioopenfeature's own configuration, which OpenFeature.from_config reads": [
        {"provider"},
        {"exporters"},
    ],
}


@attrs.frozen
class FlagReader:
    """Compiles the text of a flag file. A fault is a `ValueError`."""

    hashing: Hashing
    strict: bool

    def compile(self, text: str, suffix: str, previous: FlagSet | None) -> FlagSet:
        document = self._unwrap(text, suffix, Names.FLAGD)
        if _goff_configuration(document) is None:
            _refuse_foreign(document)
            return compile_flagd(document, self.hashing, strict=self.strict, previous=previous)
        # Only this format needs the hash library, which an upgrade without extras leaves out.
        with needs_extra("file", "GO Feature Flag's format"):
            from aioopenfeature.providers._engine.goff.compiler import compile_goff
        configuration = _goff_configuration(self._unwrap(text, suffix, Names.GOFF))
        return compile_goff(configuration, strict=self.strict, previous=previous)

    def _unwrap(self, text: str, suffix: str, names: Names) -> Any:
        """Give the definition, from inside its Kubernetes resource if it is in one."""
        document = parse(text, suffix, names, strict=self.strict)
        if not is_resource(document) or "flags" in document:
            return document
        listed = unpack(document.get("items"))
        resources = list(filter(is_resource, listed)) if isinstance(listed, list) else [document]
        found = [each for item in resources for each in self._held(unpack(item), names)]
        if len(found) == 1:
            return found[0][1]
        if found:
            places = ", ".join(place for place, _ in found)
            raise ValueError(f"holds several flag definitions, and must hold one: {places}")
        kinds = ", ".join(
            sorted({str(unpack(resource["kind"])) for resource in resources or [document]})
        )
        raise ValueError(f"is a Kubernetes manifest ({kinds}) that holds no flag definition")

    def _held(self, resource: dict[str, Any], names: Names) -> Iterator[tuple[str, Any]]:
        label = f"{resource['kind']} {_part(resource, 'metadata').get('name', '')}".strip()
        spec = _part(resource, "spec")
        for field in ("flagSpec", "featureFlagSpec"):
            if isinstance(held := spec.get(field), str):
                held = self._embedded(f"spec.{field}", held, names)
            if held is not None:
                yield label, held
        for name, text in _part(resource, "data").items():
            if isinstance(text, str) and _HOLDS_FLAGS.search(text):
                yield f"{label} ({name})", self._embedded(f"data.{name}", text, names)

    def _embedded(self, place: str, text: str, names: Names) -> Any:
        try:
            return parse(text, PurePath(place).suffix, names, strict=self.strict)
        except ValueError as error:
            raise ValueError(f"in {place}: {error}") from None


def _part(document: dict[str, Any], name: str) -> dict[str, Any]:
    return part if isinstance(part := document.get(name), dict) else {}


def _entries(collection: object) -> Iterator[dict[str, Any]]:
    entries = list(collection.values()) if isinstance(collection, dict) else collection
    unpacked = map(unpack, entries if isinstance(entries, list) else ())
    return (entry for entry in unpacked if isinstance(entry, dict))


def _is_flagd(document: dict[str, Any]) -> bool:
    return any("variants" in flag and "state" in flag for flag in _entries(document.get("flags")))


def _are_goff(flags: object) -> bool:
    return any(
        not _GOFF_FIELDS.isdisjoint(flag) and "fallthrough" not in flag and "state" not in flag
        for flag in _entries(flags if isinstance(flags, dict) else None)
    )


def _goff_configuration(document: object) -> dict[str, Any] | None:
    """GO Feature Flag's files have flags at the top. Its relay proxy puts them under `flags`."""
    if not isinstance(document, dict) or _is_flagd(document):
        return None
    if _are_goff(document.get("flags")):
        return document
    if _are_goff(document):
        return {"flags": {key: flag for key, flag in document.items() if key != "$schema"}}
    return None


def _refuse_foreign(document: object) -> None:
    if not isinstance(document, dict) or _is_flagd(document) or document.get("flags") in ({}, []):
        return
    document = unpack(document)
    flags = [
        *_entries(document.get("flags")),
        *_entries(document.get("features")),
        *_entries(document),
    ]
    found = [
        *(name for name, ways in _FOREIGN_FILES.items() if any(document.keys() >= w for w in ways)),
        *(name for name, keys in _FOREIGN_FLAGS.items() if any(f.keys() >= keys for f in flags)),
    ]
    if found:
        raise ValueError(
            f"seems to be {found[0]}; flags must be in flagd's or GO Feature Flag's format"
        )
