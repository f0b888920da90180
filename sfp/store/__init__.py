"""What is on disk: datasets, runs, their names and digests."""
