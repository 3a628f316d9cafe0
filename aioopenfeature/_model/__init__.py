"""Immutable values: structures, contexts, details and events."""
