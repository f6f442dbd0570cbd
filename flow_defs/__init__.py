"""YAML ingestion pipelines for Dagster."""
