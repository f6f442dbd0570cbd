"""Exact conversion of text to the schema's types."""
