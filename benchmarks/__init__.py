"""Measurements of speed, scaling and reliability. The package itself never imports them."""
