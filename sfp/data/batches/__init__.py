"""From a stored dataset to batches on the device."""
