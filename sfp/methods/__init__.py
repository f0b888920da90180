"""A file a method: its settings, its stages and what it does to training.

Planning reads these files, so they reach torch through sfp.core.lazy.
"""
