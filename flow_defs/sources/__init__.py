"""Files, tables, topics, requests and replays: what is new, and its records."""
