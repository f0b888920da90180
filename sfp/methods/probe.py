"""The split of samples into ID and OOD by probes, which read labels alone. It is ours.

A probe is a short training under generalised cross-entropy (Zhang and Sabuncu 2018), which
favours whatever is easiest to learn, as in LfF. The samples that it finds hard are OOD.
"""

import numpy as np

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.heads import shuffled_by_class
from sfp.methods.base.stages import solved_stage
from sfp.methods.base.structure import Batch, Criterion, Structure, sample_losses
from sfp.methods.linear_split import LinearSplit
from sfp.specs.base import Share
from sfp.specs.run import PartSpec, RunSpec
from sfp.specs.scoring import ID, OOD, SUSPECT
from sfp.specs.train import SplitSpec, TrainSpec

# Vetting also flags truly OOD samples: up to 0.59 of that side on 3,500 cleanly labelled digits,
# against 0.73 with a tenth of the labels wrong (tuning seeds). It acts only above this share.
NOISY_SHARE = 2 / 3
BATCH_FOR_FULL = 128  # a probe's batch, where the run's own is the whole training set


class Probe(Structure["Probe.Settings"]):
    """A short training, biased on purpose. With `vets`, a rebalanced one that checks its split."""

    evaluated = False

    class Settings(PartSpec):
        name: str = "probe"
        q: Share
        cross_fit: bool  # two networks then each score the half that the other trained on
        vets: SplitSpec | None = None  # the first probe, whose split this one checks

    @staticmethod
    def stage_for(run: RunSpec, split: SplitSpec) -> RunSpec:
        """Return the run whose outputs hold each row's `side`."""
        is_linear = run.model.frozen if split.linear == "auto" else split.linear
        if is_linear:
            return solved_stage(run, LinearSplit)

        options: dict[str, object] = {"q": split.q, "cross_fit": split.cross_fit}
        if split.vet_steps:
            options |= {"q": 0, "vets": split.replace(vet_steps=0)}
        own_batch = run.train.batch_size
        batch = BATCH_FOR_FULL if own_batch == "full" else own_batch
        train = TrainSpec(
            steps=split.vet_steps or split.steps,
            batch_size=2 * batch if split.cross_fit else batch,
            optimizer="adam",
            lr=split.lr,
            weight_decay=0,
            clip=0,  # one norm over both networks would couple them
            augment=run.train.augment,
            image_size=run.train.image_size,
            precision=run.train.precision,
            evaluations=1,
        )
        ungated = run.model.replace(gates=False)
        stage = run.stage(Probe, options)
        return stage.replace(train=train, model=ungated)

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        """Ask for the first probe, if this one vets it."""
        if settings.vets:
            return {"split": Probe.stage_for(run, settings.vets)}
        return {}

    def attach(self) -> None:
        """Make any second network, and deal the rows into a fold for each."""
        from sfp.models.network import Twins

        task = self.task
        networks = [self.network]
        if self.settings.cross_fit:
            second = task.new_network()
            networks.append(second.to(task.hardware.device))
        self.twins = Twins(networks)
        self.model = self.twins
        self.labels = task.data.column("label")
        self.first_split: dict[str, np.ndarray] | None = None
        if self.settings.vets:
            self.first_split = task.parents["split"].outputs()

        rng = np.random.RandomState(task.spec.seed)
        shuffled = shuffled_by_class(task.train_rows, self.labels, rng)
        fold_count = len(networks)
        self.folds = task.all_rows % fold_count
        self.folds[shuffled] = np.arange(len(shuffled)) % fold_count

    def pools(self) -> list[np.ndarray]:
        """Order the pools so that each twin is dealt its own fold: when vetting, by even sides."""
        rows = self.task.train_rows
        owners = self.folds[rows]
        twin_numbers = range(len(self.twins))
        folds = [rows[owners == twin] for twin in twin_numbers]
        if self.first_split is None:
            return folds
        sides = self.first_split["side"]
        pools = []
        for side in (ID, OOD):
            for fold in folds:
                on_side = fold[sides[fold] == side]
                pools.append(on_side if len(on_side) else fold)
        return pools

    def loss(self, objective: Criterion, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Return the generalised cross-entropy, whatever the objective."""
        return generalised_cross_entropy(logits, batch.labels, self.settings.q)

    def outputs(self) -> dict[str, np.ndarray]:
        """Return each row's `side`, and the first probe's `loss` and `predicted` class for it."""
        if self.first_split is None:
            return self._split_by_loss()
        sides = self._vetted_sides(self.first_split)
        return self.first_split | {"side": sides}

    def _split_by_loss(self) -> dict[str, np.ndarray]:
        """Within each class, take the cluster with the higher loss for OOD."""
        logits = self._held_out_logits(self.task.all_rows)
        labels = torch.tensor(self.labels)
        losses = sample_losses(logits, labels).numpy()
        train = self.task.train_rows
        limits = np.empty(self.task.class_count)
        for label in range(len(limits)):
            members = train[self.labels[train] == label]
            limits[label] = otsu(losses[members])
        is_hard = losses > limits[self.labels]
        return {
            "side": np.where(is_hard, OOD, ID).astype(np.int8),
            "loss": losses,
            "predicted": logits.argmax(1).numpy(),
        }

    def _vetted_sides(self, first: dict[str, np.ndarray]) -> np.ndarray:
        """Mark as suspect the OOD rows with probably wrong labels, if most of that side is so."""
        sides = first["side"].copy()
        ood_rows = np.flatnonzero(sides == OOD)
        logits = self._held_out_logits(ood_rows)
        predicted = logits.argmax(1).numpy()
        # Both probes name the same other class: more likely a wrong label than an OOD sample.
        is_other_class = predicted != self.labels[ood_rows]
        probes_agree = predicted == first["predicted"][ood_rows]
        suspects = ood_rows[is_other_class & probes_agree]

        train = self.task.train_rows
        suspect_count = np.isin(suspects, train).sum()
        ood_count = np.isin(ood_rows, train).sum()
        if suspect_count > NOISY_SHARE * ood_count:
            sides[suspects] = SUSPECT
        return sides

    def _held_out_logits(self, rows: np.ndarray) -> Tensor:
        """Score each row by the twin that did not train on it."""
        logits = torch.empty(len(rows), self.task.class_count)
        for fold, other_network in enumerate(reversed(self.twins)):
            in_fold = self.folds[rows] == fold
            logits[in_fold] = self.task.logits(other_network, rows[in_fold])
        return logits


def generalised_cross_entropy(logits: Tensor, labels: Tensor, q: float) -> Tensor:
    """Return the mean of (1 - p^q) / q, for each label's probability p. At 0 it is -log p."""
    losses = sample_losses(logits, labels)
    if q:
        powered = torch.exp(-q * losses)  # p^q
        losses = (1 - powered) / q
    return losses.mean()


def otsu(values: np.ndarray) -> float:
    """Split values in two by Otsu's method, and return the largest of the lower cluster.

    The result is infinite if there are not two distinct values.
    """
    ordered = np.sort(values).astype(np.float64)
    if len(ordered) < 2 or ordered[0] == ordered[-1]:
        return np.inf
    count_below = np.arange(1, len(ordered))
    count_above = len(ordered) - count_below
    sum_below = ordered.cumsum()[:-1]
    sum_above = ordered.sum() - sum_below
    mean_below = sum_below / count_below
    mean_above = sum_above / count_above
    gaps = mean_below - mean_above
    separation = count_below * count_above * gaps**2
    return float(ordered[separation.argmax()])
