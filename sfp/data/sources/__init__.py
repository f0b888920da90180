"""The raw files of the built-in datasets: where they come from, and how they are found or fetched.

Planning imports this package, so it imports neither torch nor pandas.
"""
