"""What keeps releases working. `names.py` and `start_from.py` keep their runs' names. The others
serve the rules of a version 0.1 project, which import `sfp.jobs` and the like; nothing else may.
"""
