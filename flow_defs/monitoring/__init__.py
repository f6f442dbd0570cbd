"""Whether all is well: deadlines, failures and connections, and telling people when it is not."""
