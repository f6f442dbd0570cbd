"""Exact conversion, rules, steps and outputs."""
