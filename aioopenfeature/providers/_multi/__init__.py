"""The provider that combines several others."""
