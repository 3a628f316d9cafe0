"""Keeping flags up to date from a file, a URL or a relay, with a last good copy."""
