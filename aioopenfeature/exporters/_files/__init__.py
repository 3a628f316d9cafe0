"""What the file and object-store exporters share: formats, names, and cutting a batch up."""
