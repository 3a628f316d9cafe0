"""An instance's states: starting, stopping, changing loops, forking and exiting."""
