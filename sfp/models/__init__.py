"""Networks, and the gates that make their channels prunable."""
