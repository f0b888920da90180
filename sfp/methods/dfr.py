"""DFR (Kirichenko et al. 2023): refit the ERM run's last layer on even groups."""

from typing import Any

import numpy as np
from pydantic import Field

from sfp.data.groups import group_pools
from sfp.methods.base.structure import Structure
from sfp.specs.base import Count, NonNegative, Positive
from sfp.specs.parts import Groups, PartSpec
from sfp.specs.run import RunSpec
from sfp.specs.train import TrainSpec


class Dfr(Structure):
    """Refits the last layer on part of the validation data. The rest is kept for selection."""

    presets = {"DFR": {}}
    fits_on = "val"
    rewinds_to = "dense"

    class Settings(PartSpec):
        name: str = "dfr"
        groups: Groups = "auto"
        fit_share: float = Field(default=0.8, gt=0, lt=1)
        steps: Count = 300
        lr: Positive = 1e-2
        weight_decay: NonNegative = 1e-2

    @staticmethod
    def parent_stages(settings: Any, run: RunSpec) -> dict[str, RunSpec]:
        return {"dense": run.stage()}

    @staticmethod
    def adjusted_training(settings: Any, train: TrainSpec) -> TrainSpec:
        own = settings.model_dump(include={"steps", "lr", "weight_decay"})
        return train.with_own_adam(epochs=None, augment="none", evaluations=1, **own)

    def attach(self) -> None:
        self.network.load_state_dict(self.task.parents["dense"].weights())
        self.network.requires_grad_(False)
        self.network.weighted_layers()[-1].requires_grad_(True)
        rng, val = np.random.RandomState(self.task.spec.seed), self.task.data.rows("val")
        self.fitted = [
            rng.permutation(pool)[: max(1, round(self.settings.fit_share * len(pool)))]
            for pool in group_pools(self.task.data, self.settings.groups, val)
        ]

    def pools(self) -> list[np.ndarray]:
        return self.fitted

    def validation_rows(self) -> np.ndarray:
        return np.setdiff1d(super().validation_rows(), np.concatenate(self.fitted))

    def start_training(self) -> None:
        self.model.eval()  # BatchNorm's statistics are part of the frozen features

    def is_ready(self, steps_done: int) -> bool:
        return steps_done == self.task.steps
