"""Calls from sync code, or from a loop that does not own the instance."""
