"""Error records, their outbox and their destinations."""
