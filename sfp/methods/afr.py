"""AFR (Qiu et al. 2023, "Simple and Fast Group Robustness by Automatic Feature Reweighting").

1. Train ERM on most of the training data.
2. Refit the last layer on the rest, by full-batch SGD. With the first stage's probability p of
   each sample's own class, and that class's size n:

    loss = sum of w x cross-entropy + weight x |layer - first stage's layer|^2
    w = exp(-gamma p) / n, normalised
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from sfp.core.lazy import F, Tensor, torch
from sfp.methods.base.heads import balanced_weights
from sfp.methods.base.stages import one_step, refuse_an_objective
from sfp.methods.base.structure import Structure, sample_losses
from sfp.specs.base import NonNegative, Positive, Steps
from sfp.specs.run import PartSpec, RunSpec
from sfp.specs.search import Range
from sfp.specs.train import TrainSpec

if TYPE_CHECKING:
    from sfp.methods.base.task import Task

CLIP = 1.0  # on the gradient's norm, as in its code
JUDGE_EVERY = 5  # steps
Layer = dict[str, Tensor]  # a linear layer's weight, and any bias


def _portions(task: "Task", first_share: float) -> tuple[np.ndarray, np.ndarray]:
    """Split the training rows between the two stages. Neither is left without any."""
    rng = np.random.RandomState(task.spec.seed)
    rows = rng.permutation(task.train_rows)
    wanted = round(first_share * len(rows))
    count = np.clip(wanted, 1, len(rows) - 1)
    return rows[:count], rows[count:]


class PartialErm(Structure["PartialErm.Settings"]):
    """The first stage: ERM on a share of the training data."""

    evaluated = False

    class Settings(PartSpec):
        name: str = "partial_erm"
        first_share: float = Field(default=0.8, gt=0, lt=1)

    def pools(self) -> list[np.ndarray]:
        """Draw batches from the first portion alone."""
        first, _ = _portions(self.task, self.settings.first_share)
        return [first]


class Afr(Structure["Afr.Settings"]):
    """The second stage, which is done before the loop starts."""

    presets = {"AFR": {}}
    ranges = {
        "gamma": Range(low=1, high=20),
        "weight": Range(low=1e-4, high=0.1, log=True),
        "lr": Range(low=0.01, high=3, log=True),
    }
    solved = True
    revision = 2

    class Settings(PartialErm.Settings):
        name: str = "afr"
        gamma: NonNegative = 10
        weight: NonNegative = 0.1
        steps: Steps = 500
        lr: Positive = 0.01

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        """Ask for ERM on the first portion."""
        options = {"first_share": settings.first_share}
        return {"first": run.stage(PartialErm, options, evaluations=1)}

    @staticmethod
    def adjusted_training(settings: Settings, train: TrainSpec) -> TrainSpec:
        """Leave the loop nothing to do."""
        return one_step(train)

    @staticmethod
    def check_spec(settings: Settings, run: RunSpec) -> None:
        """Refuse an objective."""
        refuse_an_objective("AFR", run)

    def attach(self) -> None:
        """Refit the last layer. Its code keeps the best iterate; the experiment's rule judges."""
        task = self.task
        first = task.parents["first"]
        self.network.load_state_dict(first.weights())
        rule = task.spec.rule
        judged = task.data.rows(rule.split)
        if not rule.chooses_a_step or not len(judged):
            *_, last = self._iterates()
            self.network.classifier.load_state_dict(last)
            return

        features = task.last_layer_inputs(self.network, judged)
        labels = task.data.column("label")[judged]
        best = -np.inf
        for layer in self._iterates():
            logits = self._logits(layer, features)
            predicted = logits.argmax(1).numpy()
            score = task.score(rule, judged, predicted == labels)
            if not score < best:  # a tie goes to the later one, and so does a NaN
                best = score
                self.network.classifier.load_state_dict(layer)

    def _iterates(self) -> Iterator[Layer]:
        """Train a copy of the last layer, and yield it every few steps and after the last."""
        task = self.task
        settings = self.settings
        _, rows = _portions(task, settings.first_share)
        features = task.last_layer_inputs(self.network, rows)
        labels = torch.tensor(task.data.column("label")[rows])
        weights = self._weights(rows)

        stored = self.network.classifier.state_dict()
        old: Layer = {}
        new: Layer = {}
        for name, tensor in stored.items():
            old[name] = tensor.cpu().clone()
            new[name] = old[name].clone().requires_grad_()
        optimizer = torch.optim.SGD(new.values(), settings.lr)
        for step in range(1, settings.steps + 1):
            distance = _squared_distance(new, old)
            losses = sample_losses(self._logits(new, features), labels)
            loss = losses @ weights + settings.weight * distance
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(new.values(), CLIP)
            optimizer.step()
            if step % JUDGE_EVERY == 0 or step == settings.steps:
                yield new

    def _weights(self, rows: np.ndarray) -> Tensor:
        """Weigh these rows by the first stage's doubt about them."""
        labels = self.task.data.column("label")[rows]
        logits = self.task.logits(self.network, rows)
        probabilities = logits.softmax(1).numpy()
        of_own_class = probabilities[np.arange(len(rows)), labels]
        weights = sample_weights(of_own_class, labels, self.settings.gamma)
        return torch.tensor(weights).float()

    def _logits(self, layer: Layer, features: Tensor) -> Tensor:
        """Apply a copy of the last layer. A single logit gets the first class's 0 beside it."""
        logits = F.linear(features, layer["weight"], layer.get("bias"))
        missing = self.task.class_count - logits.shape[1]
        return F.pad(logits, (missing, 0))


def _squared_distance(new: Layer, old: Layer) -> Tensor | int:
    """Return |new - old|^2, over the weight and any bias."""
    changes = [new[name] - old[name] for name in old]
    return sum(change.square().sum() for change in changes)


def sample_weights(probabilities: np.ndarray, labels: np.ndarray, gamma: float) -> np.ndarray:
    """Return w, from the first stage's probability of each sample's own class."""
    doubt = np.exp(-gamma * probabilities.astype(float))
    weights = doubt * balanced_weights(labels)
    return np.asarray(weights / weights.sum())
