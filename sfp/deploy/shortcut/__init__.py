"""The shortcut report: what the split found, from class labels alone."""
