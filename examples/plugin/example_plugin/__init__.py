"""A source and a format for Flow Defs. docs/extending.md walks through them."""
