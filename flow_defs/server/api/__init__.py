"""flow api: request pipelines over HTTP."""
