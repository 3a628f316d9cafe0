"""Immutable values: contexts, details and events.

Other packages use the public properties. The hot paths, which are `track`, evaluation and the
encoding of events, may instead read these private members, and no others. None may be changed.

- `EvaluationContext._targeting_key` and `TrackingEventDetails._value`.
- On both of those: `_fields`, `_size`, `_is_flat`, `_problem` and `_as_mapping()`. `_of(...)`
  makes one from fields that are a snapshot already.
- On events: `_time_ns`, `_measure()`, `_wire()`, `_bare()` and `_checked()`, and on exposures also
  `_variation` and `_attribute_names`.
- On `Flag`: `_type`, `_plain_default` and `_read(...)`.
"""
