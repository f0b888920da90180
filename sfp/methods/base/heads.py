"""Linear heads on features that are already in memory."""

from typing import Any

import numpy as np

from sfp.core.lazy import F, Tensor, torch
from sfp.specs.run import RunSpec
from sfp.specs.train import TrainSpec

LOOK_RIDGE = 1.0  # in samples: a look that no sample of another class has gets no effect


def solved_stage(run: RunSpec, structure: Any, **options: Any) -> RunSpec:
    """A stage on the untrained network's features. Every point of a search shares it."""
    train = TrainSpec(
        steps=1, evaluations=1, image_size=run.train.image_size, precision=run.train.precision
    )
    return run.stage(structure, options).replace(train=train, model=run.model.replace(gates=False))


def one_step(train: TrainSpec) -> TrainSpec:
    return train.replace(steps=1, epochs=None, evaluations=1)


def refuse_an_objective(method: str, run: RunSpec) -> None:
    if run.objective.name != "erm":
        raise ValueError(f"{method} fits by a loss of its own, and pairs with no objective")


def standardised(features: Tensor, train_rows: np.ndarray) -> Tensor:
    """To a mean of 0 and a variance of 1, by the training rows."""
    train = features[train_rows]
    spread = train.std(0)
    return (features - train.mean(0)) / spread.clamp(min=0.01 * spread.mean() + 1e-8)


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


def fit_head(
    features: Tensor,
    labels: np.ndarray,
    weights: np.ndarray,
    classes: int,
    l2: float,
    blind_to: Tensor | None = None,
) -> Any:
    """Logistic regression, as a function from features to logits.

    `blind_to` has directions whose mean squared logit is penalised.
    """
    matrix = torch.zeros(features.shape[1], classes, requires_grad=True)
    bias = torch.zeros(classes, requires_grad=True)
    shares, targets = torch.tensor(weights / weights.sum()).float(), torch.tensor(labels)
    search = torch.optim.LBFGS(
        [matrix, bias], max_iter=40, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Any:
        search.zero_grad()
        value = F.cross_entropy(features @ matrix + bias, targets, reduction="none") @ shares
        value = value + l2 / 2 * matrix.square().sum()
        if blind_to is not None:
            value = value + (blind_to @ matrix).square().mean()
        value.backward()
        return value

    search.step(loss)
    return lambda others: (others @ matrix + bias).detach()
