"""Targets as sources."""
