"""The batch and error types that stages share."""
