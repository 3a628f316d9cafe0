"""The tasks that open, run, drain and close each plugin."""
