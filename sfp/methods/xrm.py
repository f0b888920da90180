"""XRM (Pezeshki et al. 2024, "Discovering Environments with XRM"), as in their Algorithm 1.

1. Two heads each train on their own half of the data. A sample to which the other head gives a
   class with the confidence p takes that label, with the chance (p - 1/K) K / (K - 1).
2. The groups are class x whether either head then misses the true label. DRO trains on those.
"""

import numpy as np

from sfp.core.lazy import F, Tensor, torch
from sfp.methods.base.heads import cell_pools
from sfp.methods.base.stages import solved_stage
from sfp.methods.base.structure import Batch, Structure, as_module
from sfp.methods.dro import Dro
from sfp.specs.base import NonNegative, Steps
from sfp.specs.run import PartSpec, RunSpec
from sfp.specs.scoring import ID, OOD
from sfp.specs.search import Range

RATES = np.geomspace(1e-5, 1e-3, 10)  # each has a pair of twins, and all train side by side
BATCH = 64  # its code draws one of 32 to 128 for each rate
MOMENTUM = 0.9


class XrmTwins(Structure["XrmTwins.Settings"]):
    """The first stage. It reads the network before training, so that should be pretrained."""

    evaluated = False
    solved = True
    revision = 2

    class Settings(PartSpec):
        name: str = "xrm_twins"
        twin_steps: Steps

    def outputs(self) -> dict[str, np.ndarray]:
        """Return each row's `side`, which is OOD if either twin misses its label."""
        task = self.task
        train = task.train_rows
        labels = task.data.column("label")
        raw_features = task.raw_features(self.network)
        features = F.pad(raw_features, (0, 1), value=1)  # the 1 gives a bias
        heads, flips = train_twins(
            features=features[train],
            labels=torch.tensor(labels[train]),
            classes=task.class_count,
            steps=self.settings.twin_steps,
        )
        twins_by_rate = heads.unbind(1)
        misses = [_is_missed(features, twins, labels) for twins in twins_by_rate]

        # Of the rates that leave fewest groups empty, take the one that flips the most labels.
        merits = []
        for is_missed, flip_count in zip(misses, flips, strict=True):
            groups = cell_pools(train, labels, is_missed)
            merits.append((len(groups), flip_count))
        best = merits.index(max(merits))
        sides = np.where(misses[best], OOD, ID)
        return {"side": sides.astype(np.int8)}


def _is_missed(features: Tensor, twins: Tensor, labels: np.ndarray) -> np.ndarray:
    """Say for each row whether either head of `twins`, features x 2 x classes, gets it wrong."""
    logits = torch.einsum("nd,dtk->ntk", features, twins)
    predicted = logits.argmax(2).numpy()
    is_wrong = predicted != labels[:, None]
    return np.asarray(is_wrong.any(1))


def train_twins(
    features: Tensor, labels: Tensor, classes: int, steps: int
) -> tuple[Tensor, list[int]]:
    """Train a pair of twins at each of `RATES`, by SGD with the gradient written out.

    Returns:
        The heads, as features x rates x twins x classes; and how many labels each rate flipped.
    """
    rates = torch.tensor(RATES).float()
    rates = rates.view(-1, 1, 1)  # rates x 1 x 1, against twins x classes
    width = features.shape[1]
    heads = torch.zeros(width, len(RATES), 2, classes)
    velocity = torch.zeros_like(heads)
    owners = torch.randint(2, (len(labels),))
    ownership = F.one_hot(owners, 2).float()
    ownership = ownership.view(-1, 1, 2, 1)  # samples x 1 x twins x 1
    current_labels = labels[:, None].repeat(1, len(RATES))  # samples x rates

    for _ in range(steps):
        rows = torch.randint(len(labels), (BATCH,))
        inputs = features[rows]
        owns = ownership[rows]
        logits = inputs @ heads.flatten(1)
        logits = logits.view(BATCH, len(RATES), 2, classes)
        probabilities = logits.softmax(3)

        errors = _logit_gradients(probabilities, current_labels[rows], owns)
        gradient = inputs.T @ errors.flatten(1)
        velocity.mul_(MOMENTUM).add_(gradient.view_as(heads))
        heads -= rates * velocity

        of_the_other_twin = (probabilities * (1 - owns)).sum(2)
        confidence, predicted = of_the_other_twin.max(2)
        above_guessing = confidence - 1 / classes
        chance = above_guessing * classes / (classes - 1)
        is_flipped = torch.rand_like(confidence) < chance
        current_labels[rows] = torch.where(is_flipped, predicted, current_labels[rows])

    is_changed = current_labels != labels[:, None]
    flips = is_changed.sum(0)
    return heads, flips.tolist()


def _logit_gradients(probabilities: Tensor, labels: Tensor, owns: Tensor) -> Tensor:
    """Differentiate the sum of the classes' mean losses, where each twin has its own samples."""
    classes = probabilities.shape[3]
    targets = F.one_hot(labels, classes).float()  # samples x rates x classes
    class_sizes = targets.sum(0).clamp(min=1)
    weights = (targets / class_sizes).sum(2)
    errors = probabilities - targets[:, :, None]
    return errors * owns * weights[:, :, None, None]


class Xrm(Structure["Xrm.Settings"]):
    """The second stage: DRO on the twins' groups, as weights under any objective."""

    presets = {"XRM": {}}
    ranges = {"step_size": Range(low=1e-3, high=0.1, log=True)}
    revision = 2

    class Settings(PartSpec):
        name: str = "xrm"
        twin_steps: Steps = 5001
        step_size: NonNegative = 0.01  # DRO's

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        """Ask for the twins."""
        return {"twins": solved_stage(run, XrmTwins, twin_steps=settings.twin_steps)}

    def attach(self) -> None:
        """Number the groups that the twins found, and start DRO's weights on them."""
        task = self.task
        labels = task.data.column("label")
        sides = task.parents["twins"].outputs()["side"]
        self.is_ood = sides == OOD
        self.found = cell_pools(task.train_rows, labels, self.is_ood)

        groups = np.zeros_like(labels)
        for number, rows in enumerate(self.found):
            groups[rows] = number
        self.groups = task.on_device(groups)

        settings = Dro.Settings(step_size=self.settings.step_size)
        sizes = [len(rows) for rows in self.found]
        self.dro = as_module(Dro)(settings, sizes)

    def pools(self) -> list[np.ndarray]:
        """Give every found group the same share of a batch."""
        return self.found

    def weigh_samples(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Share each group's weight among its samples, and scale the weights to a mean of 1."""
        groups = self.groups[batch.rows]
        self.dro(logits, batch.labels, groups, step)  # moves its weights
        members = self.dro.members(groups)
        sizes = members.sum(1).clamp(min=1)
        group_weights = self.dro.get_buffer("log_weights").exp()
        weights = (group_weights / sizes)[groups]
        return weights * (len(weights) / weights.sum())

    def taken_for_ood(self, rows: np.ndarray, losses: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return all training rows, and which of them a twin missed."""
        train = self.task.train_rows
        return train, self.is_ood[train]
