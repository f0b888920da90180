"""AFR (Qiu et al. 2023): ERM on most of the data, then the last layer again on the rest,
weighted towards what ERM doubts.
"""

import numpy as np
from pydantic import Field

from sfp.core.lazy import F, Tensor, torch
from sfp.methods.base.heads import balanced_weights, one_step, refuse_an_objective
from sfp.methods.base.structure import Structure
from sfp.specs.base import NonNegative, Positive, Steps
from sfp.specs.run import PartSpec, RunSpec
from sfp.specs.train import TrainSpec

CLIP = 1.0  # on the gradient's norm, as in its code
JUDGE_EVERY = 5  # steps


def _portions(structure: Structure) -> list[np.ndarray]:
    task = structure.task
    rows = np.random.RandomState(task.spec.seed).permutation(task.train_rows)
    first = min(max(round(structure.settings.first_share * len(rows)), 1), len(rows) - 1)
    return np.split(rows, [first])


class PartialErm(Structure["PartialErm.Settings"]):
    evaluated = False

    class Settings(PartSpec):
        name: str = "partial_erm"
        first_share: float = Field(default=0.8, gt=0, lt=1)

    def pools(self) -> list[np.ndarray]:
        return _portions(self)[:1]


class Afr(Structure["Afr.Settings"]):
    presets = {"AFR": {}}
    solved, revision = True, 2

    class Settings(PartialErm.Settings):
        name: str = "afr"
        gamma: NonNegative = 10
        weight: NonNegative = 0.1  # of the squared distance from the first stage's layer
        steps: Steps = 500
        lr: Positive = 0.01

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        share = {"first_share": settings.first_share}
        return {"first": run.stage(PartialErm, share, evaluations=1)}

    @staticmethod
    def adjusted_training(settings: Settings, train: TrainSpec) -> TrainSpec:
        return one_step(train)

    @staticmethod
    def check_spec(settings: Settings, run: RunSpec) -> None:
        refuse_an_objective("AFR", run)

    def attach(self) -> None:
        task, settings, rows = self.task, self.settings, _portions(self)[1]
        self.network.load_state_dict(task.parents["first"].weights())
        labels = task.data.column("label")[rows]
        logits = task.logits(self.network, rows)
        probabilities = logits.softmax(1).numpy()[np.arange(len(rows)), labels]
        weights = torch.tensor(sample_weights(probabilities, labels, settings.gamma)).float()

        last, targets = self.network.weighted_layers()[-1], torch.tensor(labels)
        features = task.last_layer_inputs(self.network, rows)
        old = {name: value.cpu().clone() for name, value in last.state_dict().items()}
        new = {name: value.clone().requires_grad_() for name, value in old.items()}
        padding = (len(task.data.meta.classes) - len(last.weight), 0)  # for a single logit

        def logits_of(inputs: Tensor) -> Tensor:
            return F.pad(F.linear(inputs, new["weight"], new.get("bias")), padding)

        # Its code keeps the best iterate. Ours is judged by the experiment's rule.
        rule, optimizer = task.spec.rule, torch.optim.SGD(new.values(), settings.lr)
        judged = task.data.rows(rule.split)[: None if rule.chooses_a_step else 0]
        held_out = task.last_layer_inputs(self.network, judged) if len(judged) else features[:0]
        truth, best = task.data.column("label")[judged], -np.inf
        for step in range(1, settings.steps + 1):
            distance = sum((new[name] - old[name]).square().sum() for name in old)
            loss = F.cross_entropy(logits_of(features), targets, reduction="none") @ weights
            optimizer.zero_grad()
            (loss + settings.weight * distance).backward()
            torch.nn.utils.clip_grad_norm_(new.values(), CLIP)
            optimizer.step()
            if step % JUDGE_EVERY == 0 or step == settings.steps:
                score = task.score(rule, judged, logits_of(held_out).argmax(1).numpy() == truth)
                if not score < best:  # as it is for NaN, when there is nothing to judge by
                    best = score
                    last.load_state_dict(new)


def sample_weights(probabilities: np.ndarray, labels: np.ndarray, gamma: float) -> np.ndarray:
    """`probabilities` are the first stage's, for each sample's own class."""
    weights = np.exp(-gamma * probabilities.astype(float)) * balanced_weights(labels)
    return np.asarray(weights / weights.sum())
