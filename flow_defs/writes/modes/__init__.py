"""One file for each write mode. docs/extending.md says how to add one."""
