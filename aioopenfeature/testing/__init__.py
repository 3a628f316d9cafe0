"""Helpers for testing applications and plugins."""
