"""Owner, Editor and Viewer in front of the Dagster UI."""
