"""`sfp audit`, and a study's shortcut report: where a classifier fails, and why."""
