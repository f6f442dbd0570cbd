"""Dagster's Kubernetes and Docker launchers, made to honour `options.image`."""
