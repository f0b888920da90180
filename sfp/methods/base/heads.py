"""Linear heads on features that are already in memory."""

import numpy as np

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.structure import Structure, sample_losses

FOLDS = 4
MOST_ROWS = 10_000  # that one head is fitted on
LOOK_RIDGE = 1.0  # in samples: a look that no sample of another class has gets no effect


def balanced_weights(cells: np.ndarray) -> np.ndarray:
    """Return a weight for each sample, under which every cell counts the same."""
    cell_sizes = np.bincount(cells)
    return np.asarray(1 / cell_sizes[cells])


def cell_pools(rows: np.ndarray, labels: np.ndarray, is_ood: np.ndarray) -> list[np.ndarray]:
    """Sort rows by class x side, which stand in for groups. Empty cells are left out."""
    cells = 2 * labels[rows] + is_ood[rows]
    return [rows[cells == cell] for cell in np.unique(cells)]


def shuffled_by_class(
    rows: np.ndarray, labels: np.ndarray, rng: np.random.RandomState
) -> np.ndarray:
    """Shuffle rows within each class, so that dealing them out gives each hand every class."""
    shuffled = rng.permutation(rows)
    by_class = labels[shuffled].argsort(kind="stable")
    return shuffled[by_class]


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """Return samples x classes. F.one_hot reads the labels back, which would stall a GPU."""
    numbers = torch.arange(classes, device=labels.device)
    return (labels[:, None] == numbers).float()


def look_effects(values: Tensor, labels: Tensor, looks: Tensor, classes: int) -> Tensor:
    """Return classes x values: what looking like each class adds to a sample's values.

    A sample's look is its own class if it is ID, and otherwise the class that it was taken for.
    The effect is measured within classes, by one regression that pools their few OOD samples.
    """
    members = one_hot(labels, classes)
    design = one_hot(looks, classes)
    class_sizes = members.sum(0).clamp(min=1)
    class_means = members.T @ design / class_sizes[:, None]
    design = design - class_means[labels]

    ridge = LOOK_RIDGE * torch.eye(classes, device=labels.device)
    gram = design.T @ design + ridge
    # Unlike `solve`, this reads nothing back from a GPU.
    projection = torch.linalg.solve_ex(gram, design.T).result
    effects: Tensor = projection @ values
    return effects


class Folds:
    """Features, at unit length, with the training rows dealt into folds.

    Args:
        raw: Rows x features.
        labels: Each row's class.
        train: The rows that may be fitted on.
        classes: How many classes there are.
        seed: Of the folds.

    Attributes:
        held: The rows of each fold.
        fitted: For each fold, the rows that its head is fitted on.
    """

    def __init__(
        self,
        raw: Tensor | np.ndarray,
        labels: np.ndarray,
        train: np.ndarray,
        classes: int,
        seed: int,
    ) -> None:
        self.features = _at_unit_length(torch.as_tensor(raw), train)
        self.labels = labels
        self.train = train
        self.classes = classes

        rng = np.random.RandomState(seed)
        shuffled = shuffled_by_class(train, labels, rng)
        self.held: list[np.ndarray] = []
        self.fitted: list[np.ndarray] = []
        for fold in range(FOLDS):
            held = shuffled[fold::FOLDS]
            others = rng.permutation(np.setdiff1d(train, held))
            self.held.append(held)
            self.fitted.append(others[:MOST_ROWS])

    @classmethod
    def of(cls, structure: Structure) -> "Folds":
        """Make folds on the features of a structure's network, which is not yet trained."""
        task = structure.task
        raw = task.last_layer_inputs(structure.network, task.all_rows)
        return cls(
            raw,
            labels=task.data.column("label"),
            train=task.train_rows,
            classes=task.class_count,
            seed=task.spec.seed,
        )

    def held_out_logits(self, l2: float) -> Tensor:
        """Score every row by heads on even classes. No head scores a row that it was fitted on."""
        by_head = [self.logits(rows, self.labels, l2) for rows in self.fitted]
        logits = torch.stack(by_head).mean(0)
        for own, held in zip(by_head, self.held, strict=True):
            logits[held] = own[held]
        return logits

    def logits(
        self,
        rows: np.ndarray,
        cells: np.ndarray,
        l2: float,
        blind_to: Tensor | None = None,
    ) -> Tensor:
        """Fit a logistic regression, and return its logits for every row.

        Args:
            rows: The rows to fit on.
            cells: A number for every row. Each number's rows weigh the same in all.
            l2: The weight of half the matrix's squared norm.
            blind_to: Directions among the features, whose mean squared logit is penalised.
        """
        features = self.features[rows]
        targets = torch.tensor(self.labels[rows])
        weights = balanced_weights(cells[rows])
        weights = weights / weights.sum()
        shares = torch.tensor(weights).float()

        width = features.shape[1]
        matrix = torch.zeros(width, self.classes, requires_grad=True)
        bias = torch.zeros(self.classes, requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [matrix, bias],
            max_iter=40,
            history_size=10,
            line_search_fn="strong_wolfe",
        )

        def loss_with_gradient() -> Tensor:
            optimizer.zero_grad()
            logits = features @ matrix + bias
            loss = sample_losses(logits, targets) @ shares
            squared_norm = matrix.square().sum()
            loss = loss + l2 / 2 * squared_norm
            if blind_to is not None:
                unwanted_logits = blind_to @ matrix
                loss = loss + unwanted_logits.square().mean()
            loss.backward()
            return loss

        optimizer.step(loss_with_gradient)
        return (self.features @ matrix + bias).detach()


def _at_unit_length(features: Tensor, train: np.ndarray) -> Tensor:
    """Standardise each feature on the training rows, and scale rows to a mean length of 1."""
    mean = features[train].mean(0)
    spread = features[train].std(0)
    floor = 0.01 * spread.mean() + 1e-8  # so that a silent feature's noise is not blown up
    scaled = (features - mean) / spread.clamp(min=floor)
    width = features.shape[1]
    unit: Tensor = scaled / width**0.5
    return unit
