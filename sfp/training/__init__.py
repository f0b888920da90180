"""Training: the one loop, evaluation, checkpoints, and a frozen backbone's features.

`runner` is the way in. Nothing here knows a method by name, or anything of a study.
"""
