"""Where a model fails, and whether a new one is better."""
