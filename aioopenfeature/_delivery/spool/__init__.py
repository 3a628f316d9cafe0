"""The store that keeps a lane's events on disk."""
