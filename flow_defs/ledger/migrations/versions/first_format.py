"""Format 1. A new ledger is made from tables.py; each later format is a revision on top of this one."""

revision = "1"
down_revision = None
