"""The load protocol: plan, stage, decide, commit, finish."""
