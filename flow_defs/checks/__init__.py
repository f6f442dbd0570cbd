"""The gates before a decision, one file each. sequence.py lists them in their order."""
