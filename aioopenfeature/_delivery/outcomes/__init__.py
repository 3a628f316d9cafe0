"""What the outcome of a call means for its events and for its sink."""
