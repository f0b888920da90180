"""The methods, a file each: its settings, its stages, and what it does to training.

A class here is found by the default `name` of its own `Settings`, and `presets` gives the names
that experiments list it by. Planning reads these files, so they reach torch through
sfp.core.lazy. What several methods share is in `base`.
"""
