"""The example as a Dagster code location, for the workspace.yaml at the root."""

from pathlib import Path

from flow_defs import load_definitions

defs = load_definitions(Path(__file__).parent, sets_executor=True)
