"""The overview: every flag and event in a source, and a decision on each split that is running."""
