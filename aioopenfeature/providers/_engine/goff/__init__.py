"""GO Feature Flag's flag format."""
