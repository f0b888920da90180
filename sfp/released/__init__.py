"""What keeps earlier releases working. `names.py` keeps their runs' names. The other files serve
the rules in a project of version 0.1, which import `sfp.jobs` and the like; nothing else may.
"""
