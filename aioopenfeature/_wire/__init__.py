"""What leaves the process: encodings, HTTP, and errors with their secrets removed."""
