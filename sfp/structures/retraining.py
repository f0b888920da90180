"""Baselines that build on an earlier ERM run: JTT and DFR."""

import numpy as np

from sfp.data.groups import group_pools
from sfp.structures.base import Structure


class ErrorSet(Structure):
    """JTT's first stage: a short ERM, and the training samples that it gets wrong."""

    evaluated = False

    def outputs(self) -> dict[str, np.ndarray]:
        rows, labels = self.task.train_rows, self.task.data.column("label")
        wrong = np.zeros(len(labels), bool)
        wrong[rows] = self.task.logits(self.model, rows).argmax(1).numpy() != labels[rows]
        return {"wrong": wrong}


class Jtt(Structure):
    def pools(self) -> list[np.ndarray]:
        rows = self.task.train_rows
        wrong = self.task.parents["errors"].outputs()["wrong"][rows]
        return [rows.repeat(np.where(wrong, self.settings.upweight, 1))]


class Dfr(Structure):
    """Refits the last layer on part of the validation data. The rest is kept for selection."""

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
