"""Avro, read as JSON text: from container files, and from the messages of a topic."""
