"""The command line. Each command is a module with `add_parser(commands)` and `run(arguments)`."""

from aioopenfeature._cli.entry import main

__all__ = ["main"]
