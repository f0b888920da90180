"""Where raw data and weights come from."""
