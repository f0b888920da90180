"""JTT (Liu et al. 2021): a short ERM, then training that draws its errors more often."""

import numpy as np

from sfp.methods.base.structure import Structure
from sfp.specs.base import Count, Positive
from sfp.specs.run import PartSpec, RunSpec
from sfp.specs.train import DEFAULT_SCHEDULE


class ErrorSet(Structure["ErrorSet.Settings"]):
    """JTT's first stage: a short ERM, and the training samples that it gets wrong."""

    evaluated = False

    class Settings(PartSpec):
        name: str = "error_set"

    def outputs(self) -> dict[str, np.ndarray]:
        rows, labels = self.task.train_rows, self.task.data.column("label")
        wrong = np.zeros(len(labels), bool)
        wrong[rows] = self.task.logits(self.model, rows).argmax(1).numpy() != labels[rows]
        return {"wrong": wrong}


class Jtt(Structure["Jtt.Settings"]):
    presets = {"JTT": {}}

    class Settings(PartSpec):
        name: str = "jtt"
        first_length: Positive = 0.05
        upweight: Count = 20

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        length = run.train.shortened(settings.first_length)
        # It stands for an early epoch of a longer run, whose rate has not yet fallen.
        length |= DEFAULT_SCHEDULE | {"schedule": "constant"}
        return {"errors": run.stage(ErrorSet, evaluations=1, **length)}

    def attach(self) -> None:
        rows = self.task.train_rows
        wrong = self.task.parents["errors"].outputs()["wrong"][rows]
        self.enlarged = rows.repeat(np.where(wrong, self.settings.upweight + 1, 1))
        # An epoch is a pass over the enlarged set.
        self.task.steps = self.task.spec.length(len(self.enlarged))

    def pools(self) -> list[np.ndarray]:
        return [self.enlarged]
