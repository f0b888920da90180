"""XRM (Pezeshki et al. 2024): twin heads find groups, and DRO trains on those."""

from typing import Any

import numpy as np

from sfp.core.lazy import F, Tensor, torch
from sfp.methods.base.heads import cell_pools, solved_stage
from sfp.methods.base.structure import Batch, Structure, as_module
from sfp.methods.dro import Dro
from sfp.specs.base import Count, NonNegative, Steps
from sfp.specs.run import PartSpec, RunSpec
from sfp.specs.scoring import ID, OOD

RATES = np.geomspace(1e-5, 1e-3, 10)  # tried side by side
BATCH = 64  # its code draws one of 32 to 128 for each setting


class XrmTwins(Structure["XrmTwins.Settings"]):
    """On the features of the network before training, so it should be a pretrained one."""

    evaluated, solved, revision = False, True, 2

    class Settings(PartSpec):
        name: str = "xrm_twins"
        twin_steps: Steps

    def outputs(self) -> dict[str, np.ndarray]:
        task, labels = self.task, self.task.data.column("label")
        features = F.pad(task.raw_features(self.network), (0, 1), value=1)  # the bias
        train, classes = task.train_rows, len(task.data.meta.classes)
        known = features[train], torch.tensor(labels[train])
        heads, flips = train_twins(*known, classes, self.settings.twin_steps)

        def missed(setting: int) -> np.ndarray:
            logits = torch.einsum("nd,dtk->ntk", features, heads[:, setting])
            return np.asarray((logits.argmax(2).numpy() != labels[:, None]).any(1))

        # Of the settings that leave fewest groups empty, the one that flips the most labels.
        merits = [(len(cell_pools(train, labels, missed(n))), flips[n]) for n in range(len(RATES))]
        best = merits.index(max(merits))
        return {"side": np.where(missed(best), OOD, ID).astype(np.int8)}


def train_twins(
    features: Tensor, labels: Tensor, classes: int, steps: int
) -> tuple[Tensor, list[int]]:
    """Heads, as features x settings x twins x classes; and how many labels each setting flipped."""
    settings = len(RATES)
    heads = torch.zeros(features.shape[1], settings, 2, classes)
    velocity, rates = torch.zeros_like(heads), torch.tensor(RATES).float()[:, None, None]
    owns = F.one_hot(torch.randint(2, (len(labels),)), 2).float()[:, None, :, None]
    current = labels[:, None].repeat(1, settings)
    for _ in range(steps):
        rows = torch.randint(len(labels), (BATCH,))
        seen, own = features[rows], owns[rows]
        probabilities = (seen @ heads.flatten(1)).view(BATCH, settings, 2, classes).softmax(3)
        targets = F.one_hot(current[rows], classes).float()
        counts = targets.sum(0)
        balance = (targets / counts.clamp(min=1)).sum(2)  # the classes' mean losses are summed
        errors = (probabilities - targets[:, :, None]) * own * balance[:, :, None, None]
        velocity.mul_(0.9).add_((seen.T @ errors.flatten(1)).view_as(heads))
        heads -= rates * velocity
        confidence, predicted = (probabilities * (1 - own)).sum(2).max(2)  # the other twin's
        flip = torch.rand_like(confidence) < (confidence - 1 / classes) * classes / (classes - 1)
        current[rows] = torch.where(flip, predicted, current[rows])
    return heads, (current != labels[:, None]).sum(0).tolist()


class Xrm(Structure["Xrm.Settings"]):
    presets = {"XRM": {}}
    revision = 2

    class Settings(PartSpec):
        name: str = "xrm"
        twin_steps: Count = 5001
        step_size: NonNegative = 0.01  # DRO's

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        return {"twins": solved_stage(run, XrmTwins, twin_steps=settings.twin_steps)}

    def attach(self) -> None:
        task, labels = self.task, self.task.data.column("label")
        self.is_ood = task.parents["twins"].outputs()["side"] == OOD
        self.found = cell_pools(task.train_rows, labels, self.is_ood)
        groups = np.zeros_like(labels)
        for number, rows in enumerate(self.found):
            groups[rows] = number
        self.groups = task.on_device(groups)
        settings = Dro.Settings(step_size=self.settings.step_size)
        self.dro: Any = as_module(Dro)(settings, list(map(len, self.found)))

    def pools(self) -> list[np.ndarray]:
        return self.found

    def weigh_samples(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        groups = self.groups[batch.rows]
        self.dro(logits, batch.labels, groups, step)  # moves its weights
        sizes = self.dro.members(groups).sum(1).clamp(min=1)
        weights: Tensor = (self.dro.log_weights.exp() / sizes)[groups]
        return weights * (len(weights) / weights.sum())

    def taken_for_ood(self, rows: np.ndarray, losses: Tensor) -> tuple[np.ndarray, np.ndarray]:
        return self.task.train_rows, self.is_ood[self.task.train_rows]
