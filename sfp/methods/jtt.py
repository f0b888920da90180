"""JTT (Liu et al. 2021, "Just Train Twice"), as in their Algorithm 1.

1. Train ERM briefly, and note the training samples that it gets wrong.
2. Train afresh on a set in which each of those appears `upweight` more times.
"""

import numpy as np

from sfp.methods.base.structure import Structure
from sfp.specs.base import Count, Positive
from sfp.specs.run import PartSpec, RunSpec
from sfp.specs.search import Range
from sfp.specs.train import DEFAULT_SCHEDULE


class ErrorSet(Structure["ErrorSet.Settings"]):
    """The first stage: a short ERM."""

    evaluated = False

    class Settings(PartSpec):
        name: str = "error_set"

    def outputs(self) -> dict[str, np.ndarray]:
        """Mark the training rows that it gets `wrong`."""
        rows = self.task.train_rows
        labels = self.task.data.column("label")
        logits = self.task.logits(self.model, rows)
        predicted = logits.argmax(1).numpy()
        wrong = np.zeros(len(labels), bool)
        wrong[rows] = predicted != labels[rows]
        return {"wrong": wrong}


class Jtt(Structure["Jtt.Settings"]):
    """The second stage, which draws the first one's errors more often."""

    presets = {"JTT": {}}
    ranges = {
        "first_length": Range(low=0.003, high=0.3, log=True),
        "upweight": Range(low=5, high=100, log=True, integer=True),
    }

    class Settings(PartSpec):
        name: str = "jtt"
        first_length: Positive = 0.05  # as a share of this run's
        upweight: Count = 20

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        """Ask for the short ERM."""
        length = run.train.shortened(settings.first_length)
        # It stands for an early epoch of a longer run, whose rate has not yet fallen.
        constant_rate = DEFAULT_SCHEDULE | {"schedule": "constant"}
        return {"errors": run.stage(ErrorSet, evaluations=1, **length, **constant_rate)}

    def attach(self) -> None:
        """Enlarge the training set, and with it an epoch."""
        rows = self.task.train_rows
        first_stage = self.task.parents["errors"]
        wrong = first_stage.outputs()["wrong"]
        copies = np.where(wrong[rows], self.settings.upweight + 1, 1)
        self.enlarged = rows.repeat(copies)
        self.task.steps = self.task.spec.length(len(self.enlarged))

    def pools(self) -> list[np.ndarray]:
        """Draw batches from the enlarged set."""
        return [self.enlarged]
