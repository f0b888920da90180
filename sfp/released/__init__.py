"""What keeps earlier releases working: see README.md."""
