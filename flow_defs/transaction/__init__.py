"""The two-phase commit: the decision, its journal, the commit and the locks. None of it needs the pipeline's YAML."""
