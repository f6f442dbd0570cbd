"""Runs the user's Python, in this process or in the pipeline's own environment."""
