"""Building an instance from a TOML file and from entry points."""
