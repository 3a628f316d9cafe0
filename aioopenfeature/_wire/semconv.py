"""An evaluation in the terms of OpenTelemetry's semantic conventions (OpenFeature's Appendix D)."""

from collections.abc import Mapping
from typing import Any, Protocol

from aioopenfeature._model.snapshot import clean_text, to_plain
from aioopenfeature._wire.encoding import encode

EVALUATION_EVENT = "feature_flag.evaluation"
CONTEXT_ID = "feature_flag.context.id"

_FROM_METADATA = {
    "contextId": CONTEXT_ID,
    "flagSetId": "feature_flag.set.id",
    "version": "feature_flag.version",
}

Attributes = dict[str, str | bool | int | float]


class Evaluation(Protocol):
    """What `FlagEvaluationDetails` and `ExposureEvent` have in common."""

    @property
    def flag_key(self) -> str: ...
    @property
    def value(self) -> Any: ...
    @property
    def variant(self) -> str | None: ...
    @property
    def reason(self) -> str | None: ...
    @property
    def error_code(self) -> str | None: ...
    @property
    def flag_metadata(self) -> Mapping[str, Any]: ...


def evaluation_attributes(
    evaluation: Evaluation,
    *,
    targeting_key: str | None,
    provider_name: str | None,
    error_message: str | None = None,
    include_value: bool = True,
) -> Attributes:
    """Give the attributes of a `feature_flag.evaluation` event. What is unknown is left out."""
    found = {
        "feature_flag.key": evaluation.flag_key,
        "feature_flag.result.variant": evaluation.variant,
        "feature_flag.result.reason": str(evaluation.reason or "unknown").lower(),
        "feature_flag.provider.name": provider_name or None,
        CONTEXT_ID: targeting_key or None,
    }
    for key, name in _FROM_METADATA.items():
        if evaluation.flag_metadata.get(key) is not None:
            found[name] = evaluation.flag_metadata[key]
    if evaluation.error_code is not None:
        found["error.type"] = str(evaluation.error_code).lower()
        found["feature_flag.error.message"] = error_message or None
    attributes: Attributes = {
        name: clean_text(str(value)) for name, value in found.items() if value is not None
    }
    if include_value and evaluation.value is not None:
        attributes["feature_flag.result.value"] = attribute_value(evaluation.value)
    return attributes


def attribute_value(value: Any) -> str | bool | int | float:
    """Keep a scalar that OTLP can carry, and give any other snapshot or plain data as JSON text."""
    plain = to_plain(value)
    if isinstance(plain, str | float) or (isinstance(plain, int) and -(2**63) <= plain < 2**63):
        return plain
    return encode(plain).decode()
