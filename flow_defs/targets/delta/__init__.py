"""Delta Lake tables, on disk or S3."""
