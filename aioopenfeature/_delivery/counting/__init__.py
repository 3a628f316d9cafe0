"""What became of each event, and which exposures have been recorded already."""
