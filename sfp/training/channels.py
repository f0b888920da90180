"""Measure the gated channels: how salient each is, and whether it follows class or attribute.

These read attributes, and are only ever recorded. Nothing in training or selection reads them.
"""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sfp.methods.base.task import Task
from sfp.models.gate import Gate
from sfp.models.network import Network
from sfp.training.scored_rows import fixed_sample, rows_to_test

SIDES = ["ID", "OOD", "all"]
SENSITIVITY_IMAGES = 2000  # of the test, where classes and attributes are mixed


class SaliencyMeans:
    """Averages each channel's saliency over the training and validation images of each side."""

    def __init__(self, task: Task, gates: list[Gate]) -> None:
        data = task.data
        is_seen = np.ones(len(data.index), bool)
        is_seen[data.rows("test")] = False
        has_side = is_seen & data.has_side()
        is_ood = has_side & data.is_ood()
        is_id = has_side & ~is_ood

        self.gates = gates
        self.members = np.array([is_id, is_ood, is_seen], np.float32)  # in the order of SIDES
        self._members_on_device = task.on_device(self.members)
        device = task.hardware.device
        self.sums: list[Tensor] = []  # for each gate: sides x channels
        for gate in gates:
            width = len(gate.mask)
            self.sums.append(torch.zeros(len(SIDES), width, device=device))

    def add(self, rows: Tensor) -> None:
        """Add the batch that has just passed through the gates."""
        for total, gate in zip(self.sums, self.gates, strict=True):
            total += self._members_on_device[:, rows] @ gate.saliency

    def table(self, rows: np.ndarray) -> pd.DataFrame:
        """Return a row for each channel, given all the rows that were added."""
        sizes = self.members[:, rows].sum(1, keepdims=True)
        by_gate = [total.cpu() for total in self.sums]
        no_channels = torch.zeros(len(SIDES), 0)  # for a network without gates
        sums = torch.cat([no_channels, *by_gate], dim=1)
        means = sums / torch.from_numpy(sizes)  # sides x channels
        by_side = pd.DataFrame(means.T.numpy(), columns=SIDES)

        masks: list[float] = []
        for gate in self.gates:
            masks += gate.mask.tolist()
        channels = _channels_of(self.gates)
        channels["kept"] = [value > 0 for value in masks]
        return channels.join(by_side)


def _channels_of(gates: list[Gate]) -> pd.DataFrame:
    """List every gated channel by its layer, from 1, and its place in that layer, from 0."""
    places = []
    for layer, gate in enumerate(gates, start=1):
        for channel in range(len(gate.mask)):
            places.append((layer, channel))
    return pd.DataFrame(places, columns=["layer", "channel"])


def saliency_by_layer(channels: pd.DataFrame) -> list[dict[str, str | float]]:
    """Return entries for the trace: each layer's mean saliency on each side.

    Pruned channels are left out, since counting them as 0 would lower the mean by construction.
    """
    if channels.empty:
        return []
    kept = channels[channels["kept"].astype(bool)]
    by_layer = kept.groupby("layer")[SIDES].mean()
    means = by_layer.stack().dropna()
    return [
        {"quantity": "saliency", "layer": layer, "side": side, "value": value}
        for (layer, side), value in means.items()
    ]


def sensitivity(network: Network, task: Task) -> pd.DataFrame | None:
    """Return the `explained_shares` of each channel's mean input to its gate, on test images.

    The result is None without gates or attributes.
    """
    data = task.data
    gates = network.gates
    rows = rows_to_test(task)
    rows = rows[data.has_attribute()[rows]]
    if not gates or not len(rows):
        return None
    rows = fixed_sample(rows, task.spec.train.curve_images or SENSITIVITY_IMAGES)

    parts = []
    for _ in task.passes(network, rows):
        by_gate = [gate.pooled for gate in gates]
        parts.append(torch.cat(by_gate, dim=1))
    responses = torch.cat(parts).cpu().numpy()
    labels = data.column("label")[rows]
    attributes = data.column("attribute")[rows]
    by_attribute, by_label = explained_shares(responses, labels, attributes)
    return _channels_of(gates).assign(attribute=by_attribute, label=by_label)


def explained_shares(
    responses: np.ndarray, labels: np.ndarray, attributes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Split each channel's variance, with every cell of class x attribute weighing the same.

    Returns:
        The percentage that the attribute explains within a class, and the percentage that the
        class explains within an attribute.
    """
    pairs = np.stack([labels, attributes], axis=1)
    cells, cell_of, sizes = np.unique(
        pairs,
        axis=0,
        return_inverse=True,  # each image's cell
        return_counts=True,  # each cell's size
    )
    channel_count = responses.shape[1]
    means = np.zeros((len(cells), channel_count))
    contributions = responses / sizes[cell_of, None]
    np.add.at(means, cell_of, contributions)
    freedom = max(len(labels) - len(cells), 1)
    residuals = responses - means[cell_of]
    scatter = np.square(residuals).sum(0) / freedom

    def variance_within(sets: np.ndarray) -> np.ndarray:
        """Measure how the cells' means vary inside each set, less what they vary by chance."""
        variances = []
        for value in np.unique(sets):
            inside = sets == value
            noise_of_a_mean = scatter * (1 / sizes[inside]).mean()
            by_chance = noise_of_a_mean * (1 - 1 / inside.sum())
            observed = means[inside].var(0)
            variances.append(observed - by_chance)
        mean_variance = np.mean(variances, axis=0)
        return np.asarray(mean_variance.clip(min=0))

    all_in_one_set = np.zeros(len(cells))
    total = variance_within(all_in_one_set) + scatter + 1e-12
    cell_labels, cell_attributes = cells.T
    by_attribute = variance_within(cell_labels) / total
    by_label = variance_within(cell_attributes) / total
    return 100 * by_attribute.clip(max=1), 100 * by_label.clip(max=1)
