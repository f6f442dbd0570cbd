"""What the built-in plugins declare. pyproject.toml registers them, as any other package would."""
