"""Examining a trained model: where it fails, how it differs from another, and how to mend it.

Each command has a module, and `user_images` gives them all their images and `features`.

    audit     `slices` finds where a model fails, and `descriptions` says what those images share
    compare   `changes` measures the paired change on each set of images
    ask       chooses the questions, and writes their page
    repair    `groups`, then `lesson` and `fine_tune`; `trial` judges by `evidence` and `verdict`

`of_study` audits a study's own run. `pages` and `templates/` make the offline pages.
"""
