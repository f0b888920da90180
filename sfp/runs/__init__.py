"""A run on disk: its files, checkpoints, lock and status."""
