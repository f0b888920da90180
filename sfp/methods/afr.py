"""AFR (Qiu et al. 2023): ERM on most of the data, then the last layer again on the rest,
weighted towards what ERM doubts.
"""

from typing import Any

import numpy as np
from pydantic import Field

from sfp.core.lazy import F, torch
from sfp.methods.base.heads import evenly, one_step, refuse_an_objective
from sfp.methods.base.structure import Structure
from sfp.specs.base import Count, NonNegative, Positive
from sfp.specs.parts import PartSpec
from sfp.specs.run import RunSpec
from sfp.specs.train import TrainSpec


class Portion(PartSpec):
    first_share: float = Field(default=0.8, gt=0, lt=1)


def _portions(structure: Structure) -> list[np.ndarray]:
    task = structure.task
    rows = np.random.RandomState(task.spec.seed).permutation(task.train_rows)
    first = min(max(round(structure.settings.first_share * len(rows)), 1), len(rows) - 1)
    return np.split(rows, [first])


class PartialErm(Structure):
    evaluated = False

    class Settings(Portion):
        name: str = "partial_erm"

    def pools(self) -> list[np.ndarray]:
        return _portions(self)[:1]


class Afr(Structure):
    presets = {"AFR": {}}
    solved = True

    class Settings(Portion):
        name: str = "afr"
        gamma: NonNegative = 10
        weight: NonNegative = 0.1  # of the squared distance from the first stage's layer
        steps: Count = 500
        lr: Positive = 0.01

    @staticmethod
    def parent_stages(settings: Any, run: RunSpec) -> dict[str, RunSpec]:
        share = {"first_share": settings.first_share}
        return {"first": run.stage(PartialErm, share, evaluations=1)}

    @staticmethod
    def adjusted_training(settings: Any, train: TrainSpec) -> TrainSpec:
        return one_step(train)

    @staticmethod
    def check_spec(settings: Any, run: RunSpec) -> None:
        refuse_an_objective("AFR", run)

    def attach(self) -> None:
        task, settings, rows = self.task, self.settings, _portions(self)[1]
        self.network.load_state_dict(task.parents["first"].weights())
        labels = task.data.column("label")[rows]
        chances = task.logits(self.network, rows).softmax(1).numpy()[np.arange(len(rows)), labels]
        weights = torch.tensor(sample_weights(chances, labels, settings.gamma)).float()

        last, targets = self.network.weighted_layers()[-1], torch.tensor(labels)
        features = task.last_layer_inputs(self.network, rows)
        old = {name: value.cpu() for name, value in last.state_dict().items()}
        new = {name: value.clone().requires_grad_() for name, value in old.items()}
        padding = (len(task.data.meta.classes) - len(last.weight), 0)  # for a single logit
        optimizer = torch.optim.SGD(new.values(), settings.lr)
        for _ in range(settings.steps):
            logits = F.pad(F.linear(features, new["weight"], new.get("bias")), padding)
            distance = sum((new[name] - old[name]).square().sum() for name in old)
            loss = F.cross_entropy(logits, targets, reduction="none") @ weights
            optimizer.zero_grad()
            (loss + settings.weight * distance).backward()
            optimizer.step()
        last.load_state_dict(new)


def sample_weights(chances: np.ndarray, labels: np.ndarray, gamma: float) -> np.ndarray:
    """`chances` are the first stage's, for each sample's own class."""
    weights = np.exp(-gamma * chances.astype(float)) * evenly(labels)
    return np.asarray(weights / weights.sum())
