"""Frozen models of the YAML files, and their loader."""
