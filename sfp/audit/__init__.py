"""Examining a trained model: where it fails, how it differs from another, and how to mend it.

Each command has a module: `audit`, `compare`, `ask` and `repair`. `user_images` gives them their
images, and `of_study` audits a study's own run. The statistics read no files, and are in `slices`,
`changes` and `evidence`. `pages` and `templates/` make the offline pages.
"""
