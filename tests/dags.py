"""Planning in this process, against a stand-in for Snakemake's graph of jobs."""

from sfp.planning.jobs import Jobs
from sfp.planning.launch import Launch
from sfp.planning.paths import RESULTS
from sfp.planning.preparation import Preparation
from sfp.planning.targets import targets_of


class RecordingDag:
    """A graph with no rule of the user's, which only notes what it is told."""

    def __init__(self, is_launch=False):
        self._is_launch = is_launch
        self.forced = set()

    def is_launch(self):
        return self._is_launch

    def on_one_machine(self):
        return True

    def rules_that_make(self, path):
        return []

    def remembers(self, output):
        return True

    def force(self, outputs):
        self.forced.update(map(str, outputs))

    def notice(self, path):
        pass

    def treat_as_old(self, path):
        pass


def launch_of(plan, is_launch=False):
    """Return a launch, or else a dry run, in the working directory."""
    preparation = Preparation(plan, RESULTS, RecordingDag(is_launch), lambda: plan.freeze(RESULTS))
    return Launch(Jobs(preparation))


def ask(launch, name):
    """Return the files that the target with this name stands for."""
    return launch.ask_for(targets_of(launch.plan.config)[name])
