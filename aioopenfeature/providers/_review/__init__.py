"""Reviewing a flag file before it is served, for `aioopenfeature check`."""
