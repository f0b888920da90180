"""Errors, atomic files and text. Nothing here knows the product."""
