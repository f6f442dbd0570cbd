"""The systems to which error records are sent: one module for each."""
