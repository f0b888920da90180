"""Validated, frozen settings: of a run, a dataset, a study and the site.

Nothing here reads a result or imports torch, so that a config is checked in a moment.
"""
