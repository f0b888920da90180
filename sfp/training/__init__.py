"""The one loop, evaluation and checkpoints."""
