"""The split of samples into ID and OOD, by probes or linear heads that read labels alone."""

from typing import Any

import numpy as np

from sfp.core.lazy import F, Tensor, torch
from sfp.methods.base.heads import Folds, look_effects, solved_stage
from sfp.methods.base.structure import Batch, Criterion, Structure
from sfp.specs.base import Share
from sfp.specs.run import PartSpec, RunSpec
from sfp.specs.scoring import ID, OOD, SUSPECT, Counts, cell_mean
from sfp.specs.train import SplitSpec, TrainSpec

# Vetting also flags truly OOD samples: up to 0.59 of that side on 3,500 cleanly labelled digits,
# against 0.73 with a tenth of the labels wrong (tuning seeds). It acts only above this share.
NOISY_SHARE = 2 / 3
# L2 on features of unit length: of a head that learns only the easiest cue; of ERM; of SFP-C.
BIASED, PLAIN, ROBUST = 0.1, 1e-5, 1e-3


class Probe(Structure["Probe.Settings"]):
    """A short training, biased on purpose. With `vets`, a rebalanced one that checks its split."""

    evaluated = False

    class Settings(PartSpec):
        name: str = "probe"
        q: Share
        cross_fit: bool
        vets: SplitSpec | None = None  # the first probe, whose split this one checks

    @staticmethod
    def stage_for(run: RunSpec, split: SplitSpec) -> RunSpec:
        """The run whose outputs hold each row's `side`."""
        if run.model.frozen if split.linear == "auto" else split.linear:
            return solved_stage(run, LinearSplit)
        options: dict[str, Any] = {"q": split.q, "cross_fit": split.cross_fit}
        if split.vet_steps:
            options |= {"q": 0, "vets": split.replace(vet_steps=0)}
        batch = 128 if run.train.batch_size == "full" else run.train.batch_size
        train = TrainSpec(
            steps=split.vet_steps or split.steps,
            batch_size=batch * (2 if split.cross_fit else 1),
            optimizer="adam",
            lr=split.lr,
            weight_decay=0,
            clip=0,  # one norm over both networks would couple them
            augment=run.train.augment,
            image_size=run.train.image_size,
            precision=run.train.precision,
            evaluations=1,
        )
        return run.stage(Probe, options).replace(train=train, model=run.model.replace(gates=False))

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        return {"split": Probe.stage_for(run, settings.vets)} if settings.vets else {}

    def attach(self) -> None:
        from sfp.models.network import Twins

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

    def loss(self, objective: Criterion, logits: Tensor, batch: Batch, step: int) -> Tensor:
        return generalised_cross_entropy(logits, batch.labels, self.settings.q)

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
        agree = (predicted != self.labels[rows]) & (predicted == self.first["predicted"][rows])
        suspects = rows[agree]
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


def generalised_cross_entropy(logits: Tensor, labels: Tensor, q: float) -> Tensor:
    """It favours what is easiest to learn (Zhang and Sabuncu 2018)."""
    losses = F.cross_entropy(logits, labels, reduction="none")
    return ((1 - torch.exp(-q * losses)) / q if q else losses).mean()


def otsu(values: np.ndarray) -> float:
    """The largest value of the lower of two clusters; infinite if there are not two."""
    ordered = np.sort(values).astype(np.float64)
    if len(ordered) < 2 or ordered[0] == ordered[-1]:
        return np.inf
    below, sums = np.arange(1, len(ordered)), ordered.cumsum()[:-1]
    above = len(ordered) - below
    separation = below * above * (sums / below - (ordered.sum() - sums) / above) ** 2
    return float(ordered[separation.argmax()])


class LinearSplit(Structure["LinearSplit.Settings"]):
    evaluated, solved = False, True

    class Settings(PartSpec):
        name: str = "linear_split"

    def outputs(self) -> dict[str, np.ndarray]:
        return split_by_heads(Folds.of(self))


def split_by_heads(folds: Folds) -> dict[str, np.ndarray]:
    """Any data have hard samples, so without more evidence of a shortcut every row is ID."""
    labels, logits = folds.labels, folds.held_out_logits(BIASED)
    looks, own = logits.argmax(1).numpy(), logits.numpy()[np.arange(len(labels)), labels]
    sides = np.where(looks != labels, OOD, ID).astype(np.int8)
    rival = logits.scatter(1, torch.tensor(labels)[:, None], -torch.inf).amax(1).numpy()
    margins, gain = (own - rival)[folds.train], _robust_gain(folds, looks, sides)
    wrong, right = -margins[margins < 0], margins[margins > 0]
    share = len(wrong) / len(margins)
    depth = np.median(wrong) / np.median(right) if len(wrong) and len(right) else 0
    # A shortcut explains most samples, and its exceptions look wholly like another class, where
    # hard samples lie near a boundary. Wrong labels look so too, but learning them costs.
    suffices = gain >= 3 or (share <= 0.2 and depth >= 1 / 3 and gain >= -2)
    return {
        "side": sides if suffices else np.full_like(sides, ID),
        "loss": logits.logsumexp(1).numpy() - own,
        "predicted": looks,
        "evidence": np.array([share, depth, gain]),
    }


def _robust_gain(folds: Folds, looks: np.ndarray, sides: np.ndarray) -> float:
    """In `cell_mean` on held-out folds, of a rebalanced and contrasted head over a plain one."""
    labels, train, right = folds.labels, folds.train, np.zeros((2, len(looks)), bool)
    for rows, others in zip(folds.fitted, folds.held, strict=True):
        known = torch.tensor(labels[rows]), torch.tensor(looks[rows])
        effects = look_effects(folds.features[rows], *known, folds.classes)
        plain = folds.logits(rows, 0 * labels, PLAIN)
        robust = folds.logits(rows, 2 * labels + sides, ROBUST, effects)
        right[:, others] = (torch.stack([plain, robust]).argmax(2).numpy() == labels)[:, others]
    before, after = (Counts(each, np.ones(len(each)), labels, sides).where(train) for each in right)
    return cell_mean(after) - cell_mean(before)
