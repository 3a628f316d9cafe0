"""flagd's flag format."""
