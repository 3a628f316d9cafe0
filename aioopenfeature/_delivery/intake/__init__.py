"""An event's way from its caller to the lanes that take it."""
