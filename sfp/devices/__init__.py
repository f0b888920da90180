"""The device that a process computes on, and sharing a GPU."""
