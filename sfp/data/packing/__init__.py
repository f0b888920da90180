"""`sfp pack`: the user's images to a dataset."""
