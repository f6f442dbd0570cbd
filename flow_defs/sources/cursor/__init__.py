"""A base for plugins whose records have a cursor: a whole number that is greater for each new record."""
