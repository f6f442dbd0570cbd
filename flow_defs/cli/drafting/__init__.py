"""Drafts a pipeline from a sample file."""
