"""What each gated channel responds to: the spurious attribute, or the class."""

import numpy as np
import pandas as pd
import torch

from sfp.methods.base.task import Task
from sfp.models.network import Network

SAMPLE = 2000  # test images, where classes and attributes are mixed
COLUMNS = ["layer", "channel", "attribute", "label"]


def sensitivity(network: Network, task: Task) -> pd.DataFrame | None:
    """Taken before each gate's mask. None without gates or attributes."""
    data, gates = task.data, network.gates
    if not gates or "attribute" not in data.index:
        return None
    rows = data.rows("test")
    rows = rows[data.column("attribute")[rows] >= 0]
    rows = np.sort(np.random.RandomState(0).permutation(rows)[:SAMPLE])
    if not len(rows):
        return None
    parts = [torch.cat([gate.pooled for gate in gates], 1) for _ in task.passes(network, rows)]
    found = shares(
        torch.cat(parts).cpu().numpy(),
        *(data.column(name)[rows] for name in ("label", "attribute")),
    )
    places = [(n, channel) for n, gate in enumerate(gates, 1) for channel in range(len(gate.mask))]
    return pd.DataFrame(places, columns=COLUMNS[:2]).assign(attribute=found[0], label=found[1])


def shares(
    responses: np.ndarray, labels: np.ndarray, attributes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Percent of each channel's variance that the attribute explains within a class, and that
    the class explains within an attribute. Every cell of class x attribute weighs the same.
    """
    cells, cell_of, sizes = np.unique(
        np.stack([labels, attributes], 1), axis=0, return_inverse=True, return_counts=True
    )
    means = np.zeros((len(cells), responses.shape[1]))
    np.add.at(means, cell_of, responses / sizes[cell_of, None])
    scatter = np.square(responses - means[cell_of]).sum(0) / max(len(labels) - len(cells), 1)

    def explained(fixed: np.ndarray) -> np.ndarray:
        """Less what a small cell's mean varies by chance."""
        sets = [fixed == value for value in np.unique(fixed)]
        spreads = [
            means[among].var(0) - scatter * (1 / sizes[among]).mean() * (1 - 1 / among.sum())
            for among in sets
        ]
        return np.asarray(np.mean(spreads, 0).clip(0))

    total = explained(np.zeros(len(cells))) + scatter + 1e-12
    attribute, label = (100 * (explained(fixed) / total).clip(max=1) for fixed in cells.T)
    return attribute, label
