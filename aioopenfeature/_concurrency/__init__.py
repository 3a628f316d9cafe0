"""Loops, threads, forks and waiting, with no knowledge of flags or events."""
