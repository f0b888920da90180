"""What is on disk, whether it may be used, and the migrations that open older formats."""
