"""Runs providers and hooks that were written for the official SDK, as if they were ours."""
