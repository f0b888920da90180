"""Reading any model; export, predict and evaluate."""
