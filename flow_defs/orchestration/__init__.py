"""Pipelines as Dagster assets, jobs, sensors, schedules and checks."""
