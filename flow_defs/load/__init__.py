"""The load protocol: plan, stage and decide here; commit and finish in transaction/; then the clean-up."""
