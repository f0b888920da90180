"""Linear heads on features that are already in memory."""

from typing import Any

import numpy as np

from sfp.core.lazy import F, Tensor, torch
from sfp.methods.base.structure import Structure
from sfp.specs.run import RunSpec
from sfp.specs.train import TrainSpec

FOLDS, MOST_ROWS = 4, 10_000  # the rows are those that one head is fitted on
LOOK_RIDGE = 1.0  # in samples: a look that no sample of another class has gets no effect


def solved_stage(run: RunSpec, structure: Any, **options: Any) -> RunSpec:
    """A stage on the untrained network's features. Every point of a search shares it."""
    view = {"image_size": run.train.image_size, "precision": run.train.precision}
    train = TrainSpec(steps=1, evaluations=1).replace(**view)
    return run.stage(structure, options).replace(train=train, model=run.model.replace(gates=False))


def one_step(train: TrainSpec) -> TrainSpec:
    return train.replace(steps=1, epochs=None, evaluations=1)


def refuse_an_objective(method: str, run: RunSpec) -> None:
    if run.objective.name != "erm":
        raise ValueError(f"{method} fits by a loss of its own, and pairs with no objective")


def balanced_weights(cells: np.ndarray) -> np.ndarray:
    """Weights under which every cell counts the same."""
    return np.asarray(1 / np.bincount(cells)[cells])


def cell_pools(rows: np.ndarray, labels: np.ndarray, is_ood: np.ndarray) -> list[np.ndarray]:
    """`rows` by class x side, which stand in for groups. Empty cells are left out."""
    cells = (2 * labels + is_ood)[rows]
    return [rows[cells == cell] for cell in np.unique(cells)]


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """F.one_hot reads the labels back to check them, which would stall a GPU."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()


def look_effects(values: Tensor, labels: Tensor, looks: Tensor, classes: int) -> Tensor:
    """Classes x values: what looking like each class adds to a sample's values, within a class.

    A sample's look is its own class if it is ID, and otherwise the class that it was taken for.
    One regression over all classes pools the few OOD samples of each.
    """
    members, design = one_hot(labels, classes), one_hot(looks, classes)
    design = design - (members.T @ design / members.sum(0).clamp(min=1)[:, None])[labels]
    normal = design.T @ design + LOOK_RIDGE * torch.eye(classes, device=labels.device)
    effects: Tensor = torch.linalg.solve_ex(normal, design.T)[0] @ values
    return effects


class Folds:
    """Features, at unit length, and the training rows in folds."""

    @classmethod
    def of(cls, structure: Structure) -> "Folds":
        """On the features of its network, which is not yet trained."""
        task, labels = structure.task, structure.task.data.column("label")
        raw = task.last_layer_inputs(structure.network, np.arange(len(labels)))
        return cls(raw, labels, task.train_rows, len(task.data.meta.classes), task.spec.seed)

    def __init__(self, raw: Any, labels: Any, train: Any, classes: int, seed: int) -> None:
        raw = torch.as_tensor(raw)
        self.labels, self.train, rng = labels, train, np.random.RandomState(seed)
        mean, spread = raw[train].mean(0), raw[train].std(0)
        scaled = (raw - mean) / spread.clamp(min=0.01 * spread.mean() + 1e-8)
        self.features, self.classes = scaled / raw.shape[1] ** 0.5, classes
        dealt = rng.permutation(train)
        dealt = dealt[self.labels[dealt].argsort(kind="stable")]  # each class is dealt evenly
        self.held = [dealt[fold::FOLDS] for fold in range(FOLDS)]
        self.fitted = [rng.permutation(np.setdiff1d(train, rows))[:MOST_ROWS] for rows in self.held]

    def held_out_logits(self, l2: float) -> Tensor:
        """Of heads with even classes. A training row is scored by the head that did not see it."""
        each = [self.logits(rows, self.labels, l2) for rows in self.fitted]
        logits = torch.stack(each).mean(0)
        for own, rows in zip(each, self.held, strict=True):
            logits[rows] = own[rows]
        return logits

    def logits(self, rows: np.ndarray, cells: Any, l2: float, blind_to: Any = None) -> Tensor:
        """For every row, of a logistic regression on these rows, in which `cells` count evenly.

        `blind_to` has directions whose mean squared logit is penalised.
        """
        features, weights = self.features[rows], balanced_weights(cells[rows])
        matrix = torch.zeros(features.shape[1], self.classes, requires_grad=True)
        bias = torch.zeros(self.classes, requires_grad=True)
        shares = torch.tensor(weights / weights.sum()).float()
        targets = torch.tensor(self.labels[rows])
        limits: Any = {"max_iter": 40, "history_size": 10}
        search = torch.optim.LBFGS([matrix, bias], line_search_fn="strong_wolfe", **limits)

        def loss() -> Any:
            search.zero_grad()
            value = F.cross_entropy(features @ matrix + bias, targets, reduction="none") @ shares
            value = value + l2 / 2 * matrix.square().sum()
            if blind_to is not None:
                value = value + (blind_to @ matrix).square().mean()
            value.backward()
            return value

        search.step(loss)
        return (self.features @ matrix + bias).detach()
