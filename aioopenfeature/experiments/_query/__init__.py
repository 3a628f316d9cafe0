"""The queries, in Ibis. Only aggregates leave the engine."""
