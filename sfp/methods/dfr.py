"""DFR (Kirichenko et al. 2023): refit the ERM run's last layer on even groups."""

from typing import Any

import numpy as np
from pydantic import Field, model_validator

from sfp.core.lazy import torch
from sfp.data.groups import group_pools
from sfp.methods.base.heads import one_step, refuse_an_objective
from sfp.methods.base.structure import Structure
from sfp.specs.base import Count, NonNegative, Positive
from sfp.specs.parts import Groups, PartSpec
from sfp.specs.run import RunSpec
from sfp.specs.train import TrainSpec

ADAMS = ("fit_share", "steps", "lr", "weight_decay")
STRENGTHS = (1.0, 0.7, 0.3, 0.1, 0.07, 0.03, 0.01)  # C, the inverse weight of the L1 penalty
FITS = 20


class Dfr(Structure):
    """By Adam, it fits on part of the validation data, and keeps the rest for selection."""

    presets = {"DFR": {"structure": {"published": True}}}
    fits_on = "val"
    rewinds_to = "dense"

    class Settings(PartSpec):
        name: str = "dfr"
        groups: Groups = "auto"
        fit_share: float = Field(default=0.8, gt=0, lt=1)
        steps: Count = 300
        lr: Positive = 1e-2
        weight_decay: NonNegative = 1e-2
        published: bool | None = None  # its reference's logistic regression, in place of Adam

        @model_validator(mode="before")
        @classmethod
        def _adams_settings_choose_adam(cls, values: Any) -> Any:
            chosen = [
                key
                for key in ADAMS
                if key in values and values[key] != cls.model_fields[key].default
            ]
            return values | {"published": None} if chosen else values

    @staticmethod
    def parent_stages(settings: Any, run: RunSpec) -> dict[str, RunSpec]:
        return {"dense": run.stage()}

    @staticmethod
    def adjusted_training(settings: Any, train: TrainSpec) -> TrainSpec:
        if settings.published:
            return one_step(train)
        own = settings.model_dump(include={"steps", "lr", "weight_decay"})
        return train.with_own_adam(epochs=None, augment="none", evaluations=1, **own)

    @staticmethod
    def check_spec(settings: Any, run: RunSpec) -> None:
        if settings.published:
            refuse_an_objective("DFR as published", run)

    def attach(self) -> None:
        self.network.load_state_dict(self.task.parents["dense"].weights())
        self.network.requires_grad_(False)
        self.network.weighted_layers()[-1].requires_grad_(True)
        rng, val = np.random.RandomState(self.task.spec.seed), self.task.data.rows("val")
        self.fitted: list[np.ndarray] = []
        if self.settings.published:
            self.solved = True
            self._solve(val, rng)
            return
        self.fitted = [
            rng.permutation(pool)[: max(1, round(self.settings.fit_share * len(pool)))]
            for pool in group_pools(self.task.data, self.settings.groups, val)
        ]

    def _solve(self, val: np.ndarray, rng: np.random.RandomState) -> None:
        """C is chosen on half of the validation data, and the final fits use all of it."""
        task = self.task
        train = task.last_layer_inputs(
            self.network, task.train_rows[:: 1 + len(task.train_rows) // 5000]
        ).numpy()
        mean, spread = train.mean(0), np.where(train.std(0) > 0, train.std(0), 1)
        features = (task.last_layer_inputs(self.network, val).numpy() - mean) / spread
        labels, classes = task.data.column("label")[val], len(task.data.meta.classes)
        groups = [
            rng.permutation(np.searchsorted(val, pool))
            for pool in group_pools(task.data, self.settings.groups, val)
        ]

        def fit(pools: list[np.ndarray], strength: float) -> np.ndarray:
            rows = np.concatenate([rng.permutation(pool)[: min(map(len, pools))] for pool in pools])
            return sparse_head(features[rows], labels[rows], classes, strength)

        def worst_group(strength: float) -> float:
            head = fit([pool[::2] for pool in groups], strength)
            right = (features @ head[:, :-1].T + head[:, -1]).argmax(1) == labels
            return min(
                (100 * right[pool[1::2]].mean() for pool in groups if pool[1:].size), default=np.nan
            )

        scores = {strength: worst_group(strength) for strength in STRENGTHS}
        best = max(scores, key=lambda strength: np.nan_to_num(scores[strength]))
        self.held_out_score = float(scores[best])
        head = np.mean([fit(groups, best) for _ in range(FITS)], 0)
        weight = head[:, :-1] / spread
        bias = head[:, -1] - weight @ mean
        last = self.network.weighted_layers()[-1]
        if len(last.weight) == 1:  # a single logit, against a first class fixed at 0
            weight, bias = weight[1:] - weight[:1], bias[1:] - bias[:1]
        last.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})

    def pools(self) -> list[np.ndarray]:
        return self.fitted

    def validation_rows(self) -> np.ndarray:
        return np.setdiff1d(super().validation_rows(), np.concatenate([[], *self.fitted]))

    def start_training(self) -> None:
        self.model.eval()  # BatchNorm's statistics are part of the frozen features

    def is_ready(self, steps_done: int) -> bool:
        return steps_done == self.task.steps


def sparse_head(
    features: np.ndarray, labels: np.ndarray, classes: int, strength: float
) -> np.ndarray:
    """L1 logistic regression of each class against the rest: its weights, then its bias."""
    from sklearn.linear_model import LogisticRegression

    head = np.zeros((classes, features.shape[1] + 1))
    head[:, -1] = -1e4  # for a class that validation lacks
    for label in np.unique(labels):
        model = LogisticRegression(C=strength, l1_ratio=1, solver="liblinear", random_state=0)
        model.fit(features, labels == label)
        head[label] = [*model.coef_[0], *model.intercept_]
    return head / 2 if classes == 2 else head
