"""What lanes and plugins share."""
