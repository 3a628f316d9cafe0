"""The provider for GO Feature Flag's relay proxy."""
