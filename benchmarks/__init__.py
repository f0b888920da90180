"""Measurements: speed, scaling and the fault run."""
