"""The provider for flag files."""
