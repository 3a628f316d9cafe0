"""Finding out what a flag file is, and where its flags are."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import attrs

from aioopenfeature._extras import needs_extra
from aioopenfeature.providers._engine.fields import Checker
from aioopenfeature.providers._engine.flag_set import Definitions
from aioopenfeature.providers._engine.flagd.compiler import FlagdDefinitions
from aioopenfeature.providers._engine.flagd.fractional import Hashing
from aioopenfeature.providers._engine.packing import unpack
from aioopenfeature.providers._file.syntax import decode, parse
from aioopenfeature.providers._file.yaml import TextKeys, is_resource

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


_FLAGD_TEXT = TextKeys(("defaultVariant", "sem_ver", "starts_with", "ends_with"))
_GOFF_TEXT = TextKeys(
    ("variation", "name", "version", "bucketingKey", "query"),
    keeps_words=True,
    data_fields=("variations", "metadata"),
)


def definitions_in(suffix: str, hashing: Hashing, content: bytes, checker: Checker) -> Definitions:
    """Find the flags in a file's content. A fault of the whole file is a `ValueError`."""
    text = decode(content)
    # YAML is read a little differently for each format. So that it is parsed only once, the format
    # is guessed from a field that every flag of GO Feature Flag's has.
    guess = _GOFF_TEXT if "defaultRule" in text else _FLAGD_TEXT
    document = _Unwrapper(guess, checker).definition(text, suffix)
    is_goff = _goff_configuration(document) is not None
    text_keys = _GOFF_TEXT if is_goff else _FLAGD_TEXT
    if text_keys is not guess:
        document = _Unwrapper(text_keys, checker).definition(text, suffix)
    if not is_goff:
        _refuse_foreign(document)
        return FlagdDefinitions(document, hashing, checker)
    # Only this format needs the hash library, which an upgrade without extras leaves out.
    with needs_extra("file", "GO Feature Flag's format"):
        from aioopenfeature.providers._engine.goff.compiler import GoffDefinitions
    return GoffDefinitions(_goff_configuration(document), checker)


@attrs.frozen
class _Unwrapper:
    text_keys: TextKeys
    checker: Checker

    def definition(self, text: str, suffix: str) -> Any:
        """Give the definition, from inside its Kubernetes resource if it is in one."""
        document = parse(text, suffix, self.text_keys, self.checker)
        if not is_resource(document) or "flags" in document:
            return document
        document = self.checker.unpack("the manifest", document)
        listed = document.get("items")
        resources = list(filter(is_resource, listed)) if isinstance(listed, list) else [document]
        found = [each for item in resources for each in self._held(unpack(item))]
        if len(found) == 1:
            return found[0][1]
        if found:
            places = ", ".join(place for place, _ in found)
            raise ValueError(f"holds several flag definitions, and must hold one: {places}")
        kinds = ", ".join(
            sorted({str(unpack(resource["kind"])) for resource in resources or [document]})
        )
        raise ValueError(f"is a Kubernetes manifest ({kinds}) that holds no flag definition")

    def _held(self, resource: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        label = f"{resource['kind']} {_part(resource, 'metadata').get('name', '')}".strip()
        spec = _part(resource, "spec")
        for field in ("flagSpec", "featureFlagSpec"):
            if isinstance(held := spec.get(field), str):
                held = self._embedded(f"spec.{field}", held)
            if held is not None:
                yield label, held
        for name, text in _part(resource, "data").items():
            if isinstance(text, str) and _HOLDS_FLAGS.search(text):
                yield f"{label} ({name})", self._embedded(f"data.{name}", text)

    def _embedded(self, place: str, text: str) -> Any:
        try:
            return parse(text, PurePath(place).suffix, self.text_keys, self.checker)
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
