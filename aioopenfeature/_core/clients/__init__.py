"""The async and sync clients, and the calls that they share."""
