"""`source.envelope: debezium`: JSON change events as records."""
