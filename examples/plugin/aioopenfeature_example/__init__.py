"""An example plugin package. Each plugin has its own module, so loading one skips the other."""
