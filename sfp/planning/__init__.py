"""From the config to runs, jobs, costs and status.

Every cluster job parses this package, so it imports neither torch nor pandas.
"""
