"""Format 2, the first that was released. A new ledger is made from tables.py; each later format is a revision."""

revision = "2"
down_revision = None
