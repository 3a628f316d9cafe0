"""Checks of the data. Each says what was seen, when, and which option mends it."""
