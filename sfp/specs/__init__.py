"""Validated, frozen settings. No torch."""
