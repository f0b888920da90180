"""One reader for every model: what it is, how its input is prepared, and its classes."""
