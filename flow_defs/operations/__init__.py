"""What an operator does with a project. The `flow` command, the console and `open_project` all call these."""
