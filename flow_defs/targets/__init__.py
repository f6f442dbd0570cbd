"""Delta Lake and PostgreSQL behind one interface."""
