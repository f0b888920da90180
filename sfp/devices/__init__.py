"""The hardware that a run uses: finding it, sharing it, and saying why it cannot be used."""
