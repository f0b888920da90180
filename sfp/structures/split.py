"""Probes that split samples into ID and OOD, reading labels and nothing else."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sfp.objectives import Objective
from sfp.runs.store import ID, OOD, SUSPECT
from sfp.structures.base import Structure
from sfp.task import Batch

# Vetting also flags truly OOD samples: up to 0.59 of that side on 3,500 cleanly labelled digits,
# against 0.73 with a tenth of the labels wrong (tuning seeds). It acts only above this share.
NOISY_SHARE = 2 / 3


class Twins(nn.ModuleList):
    """Networks that take turns at the samples of a batch, as the folds do."""

    def forward(self, images: Tensor) -> Tensor:
        logits = [network(images[fold :: len(self)]) for fold, network in enumerate(self)]
        return torch.stack(logits, 1).flatten(0, 1)


class Probe(Structure):
    """A short training, biased on purpose. With `vets`, a rebalanced one that checks its split."""

    evaluated = False

    def attach(self) -> None:
        task, device = self.task, self.task.hardware.device
        twin = [task.new_network().to(device)] if self.settings.cross_fit else []
        self.model = self.twins = Twins([self.network, *twin])
        self.labels = task.data.column("label")
        self.first = task.parents["split"].outputs() if self.settings.vets else None
        self.folds = np.arange(len(self.labels)) % len(self.twins)
        rows = np.random.RandomState(task.spec.seed).permutation(task.train_rows)
        rows = rows[self.labels[rows].argsort(kind="stable")]  # each class is dealt evenly
        self.folds[rows] = np.arange(len(rows)) % len(self.twins)

    def pools(self) -> list[np.ndarray]:
        rows = self.task.train_rows
        folds = [rows[self.folds[rows] == fold] for fold in range(len(self.twins))]
        if self.first is None:
            return folds
        sides = self.first["side"]
        return [
            fold[sides[fold] == side] if (sides[fold] == side).any() else fold
            for side in (ID, OOD)
            for fold in folds
        ]

    def loss(self, objective: Objective, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Generalised cross-entropy (Zhang and Sabuncu 2018) favours what is easiest to learn."""
        losses, q = F.cross_entropy(logits, batch.labels, reduction="none"), float(self.settings.q)
        return ((1 - torch.exp(-q * losses)) / q if q else losses).mean()

    def outputs(self) -> dict[str, np.ndarray]:
        train = self.task.train_rows
        if self.first is None:
            logits = self._held_out_logits(np.arange(len(self.labels)))
            losses = F.cross_entropy(logits, torch.tensor(self.labels), reduction="none").numpy()
            classes = range(logits.shape[1])
            limits = np.array([otsu(losses[train][self.labels[train] == n]) for n in classes])
            side = np.where(losses > limits[self.labels], OOD, ID).astype(np.int8)
            return {"side": side, "loss": losses, "predicted": logits.argmax(1).numpy()}

        side = self.first["side"].copy()
        rows = np.flatnonzero(side == OOD)
        predicted = self._held_out_logits(rows).argmax(1).numpy()
        # Both probes name the same other class: more likely a wrong label than an OOD sample.
        suspects = rows[
            (predicted != self.labels[rows]) & (predicted == self.first["predicted"][rows])
        ]
        if np.isin(suspects, train).sum() > NOISY_SHARE * np.isin(rows, train).sum():
            side[suspects] = SUSPECT
        return self.first | {"side": side}

    def _held_out_logits(self, rows: np.ndarray) -> Tensor:
        """Each row is scored by the twin that did not train on it."""
        logits = torch.empty(len(rows), len(self.task.data.meta.classes))
        for fold, network in enumerate(reversed(self.twins)):
            chosen = self.folds[rows] == fold
            logits[chosen] = self.task.logits(network, rows[chosen])
        return logits


def otsu(values: np.ndarray) -> float:
    """The largest value of the lower of two clusters; infinite if there are not two."""
    ordered = np.sort(values).astype(np.float64)
    if len(ordered) < 2 or ordered[0] == ordered[-1]:
        return np.inf
    below, sums = np.arange(1, len(ordered)), ordered.cumsum()[:-1]
    above = len(ordered) - below
    separation = below * above * (sums / below - (ordered.sum() - sums) / above) ** 2
    return float(ordered[separation.argmax()])
