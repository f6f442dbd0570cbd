"""Step 3: check the staged load against the tables, and work out each table's change."""
