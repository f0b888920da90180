"""The one loop, evaluation, checkpoints and hardware."""
