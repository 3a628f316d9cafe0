"""From files, databases and Ibis tables to one table of events."""
