"""JSON objects: lines, documents and messages."""
