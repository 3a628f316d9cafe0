"""Object stores, for the exporter, flag files and the report."""
