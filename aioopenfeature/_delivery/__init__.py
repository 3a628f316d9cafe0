"""Queueing, batching, retrying and counting events for their sinks."""
