"""Datasets: finding sources, building folders in one format, and feeding them to training."""
