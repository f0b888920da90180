"""Cells of class x side, which stand in for groups where there are no group labels."""

import numpy as np

ID, OOD, SUSPECT = 0, 1, 2  # the sides of a split; a suspect is probably mislabelled
SMALL_CELL = 5  # images at which a cell counts half as much as a large one
SMALL_SIDE = 20  # and at which the OOD side does


def cell_pools(rows: np.ndarray, labels: np.ndarray, is_ood: np.ndarray) -> list[np.ndarray]:
    """`labels` and `is_ood` are for every row of the dataset. Empty cells are left out."""
    cells = (2 * labels + is_ood)[rows]
    return [rows[cells == cell] for cell in np.unique(cells)]


def cell_score(correct: np.ndarray, labels: np.ndarray, sides: np.ndarray) -> float:
    """The mean accuracy of the cells, in percent, where a few images cannot outvote many.

    With no OOD side it is plain accuracy.
    """
    inside, outside = sides == ID, sides == OOD
    if not (inside.any() and outside.any()):
        return 100 * float(correct.mean()) if len(correct) else np.nan

    def over_classes(side: np.ndarray) -> float:
        sizes = np.bincount(labels[side])
        accuracies = np.bincount(labels[side], correct[side]) / sizes.clip(1)
        return float(np.average(accuracies, weights=sizes / (sizes + SMALL_CELL)))

    share = 0.5 * outside.sum() / (outside.sum() + SMALL_SIDE)
    return float(100 * ((1 - share) * over_classes(inside) + share * over_classes(outside)))
