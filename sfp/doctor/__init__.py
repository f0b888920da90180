"""`sfp doctor`: find what would fail, before any GPU-days are spent."""
