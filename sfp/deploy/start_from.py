"""The plug-in behind `model.start_from`. Its code is part of runs' names, so it never changes."""

from sfp.deploy.readers.trained import Trained


class StartFrom(Trained):
    pass
