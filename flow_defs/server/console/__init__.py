"""The pages at /flow/, for what Dagster's UI cannot show or do."""
