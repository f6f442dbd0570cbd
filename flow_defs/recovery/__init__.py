"""What happens when the ledger and the tables disagree: compare them, rebuild the ledger, reload what was lost."""
