# For local use, on SQLite. deploy/dagster.yaml is for PostgreSQL.
telemetry:
  enabled: false
nux:
  enabled: false
