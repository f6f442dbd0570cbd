"""Bytes to batches of text, with line numbers."""
