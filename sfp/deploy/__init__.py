"""Export, predict and evaluate."""
