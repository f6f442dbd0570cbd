"""From a load's staged rows to each table's Change. The write modes are in modes/."""
