"""A model and data to additive counts. Nothing here feeds back into training but `score`."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils import parametrize

from sfp.methods.base.structure import Structure
from sfp.methods.base.task import Task
from sfp.models.network import Network

SIDES = ("ID", "OOD", "all")
SAMPLE = 2000  # test images, where classes and attributes are mixed


class Evaluation(NamedTuple):
    counts: pd.DataFrame  # a row for each cell of split x env x label x attribute
    trace: list[dict[str, Any]]
    predictions: pd.DataFrame
    probabilities: Tensor  # for each row of `predictions`, and each class
    channels: pd.DataFrame
    score: float  # under the run's selection rule
    finite: bool


def evaluate(structure: Structure, steps_done: int) -> Evaluation:
    task, data = structure.task, structure.task.data
    structure.before_evaluation(steps_done)
    shuffled = np.random.RandomState(0).permutation(task.train_rows)
    train = np.sort(shuffled[: task.spec.train.scored_images])
    val, test = structure.validation_rows(), _test_rows(task)
    sample_size = task.spec.train.curve_images
    if sample_size and steps_done < task.steps:
        val = even_sample(data.index, val, sample_size)
        test = even_sample(data.index, test, sample_size)
    rows = np.concatenate([train, val, test])
    logits, channels = _logits_and_saliency(structure, rows)
    labels = torch.tensor(data.column("label")[rows])
    losses = F.cross_entropy(logits, labels, reduction="none")

    samples = data.index.iloc[rows].assign(predicted=logits.argmax(1).numpy())
    samples["loss"] = losses.double().numpy()
    samples = samples.assign(correct=samples["predicted"] == samples["label"], count=1)
    cell = [name for name in ("split", "env", "label", "attribute") if name in samples]
    counts = samples.groupby(cell)[["count", "correct", "loss"]].sum().reset_index()
    counts.insert(0, "step", steps_done)

    weights = sum(layer.weight.numel() for layer in structure.network.weighted_layers())
    scalars = {
        "channels_removed": 100 * (1 - float(channels["kept"].mean())) if len(channels) else 0,
        "weights_removed": 100 * structure.count_removed_weights() / weights,
        **{re.sub(r'[\s,"]+', "_", k): value for k, value in structure.logged_scalars().items()},
    }
    if (taken := structure.taken_for_ood(train, losses[: len(train)])) and data.has_side().any():
        known = data.has_side()[taken[0]]
        found, truth = taken[1][known], data.is_ood()[taken[0]][known]
        totals = {"split_precision": found.sum(), "split_recall": truth.sum()}
        scalars |= {name: 100 * (found & truth).sum() / n for name, n in totals.items() if n}
    trace = [{"quantity": name, "value": float(value)} for name, value in scalars.items()]
    held_out = samples[samples["split"] != "train"].rename_axis("row").reset_index()
    score, rule = structure.held_out_score, task.spec.rule
    if score is None:
        judged = held_out[held_out["split"] == rule.split]
        score = task.score(rule, judged["row"].to_numpy(), judged["correct"].to_numpy())
    return Evaluation(
        counts,
        [{"step": steps_done} | entry for entry in trace + _layer_saliency(channels)],
        held_out[["row", "split", "label", "predicted", "loss"]],
        logits[len(train) :].softmax(1),
        channels,
        score,
        bool(logits.isfinite().all()),
    )


def _test_rows(task: Task) -> np.ndarray:
    """Return all test rows or, for a run of a short search, a sample of them."""
    rows = task.data.rows("test")
    sample_size = task.spec.train.test_images
    return even_sample(task.data.index, rows, sample_size) if sample_size else rows


def even_sample(index: pd.DataFrame, rows: np.ndarray, size: int) -> np.ndarray:
    """Choose `size` of these rows, evenly over the cells, and the same ones for every run.

    Every cell gives one image before any gives two, and none is left empty.
    """
    shuffled = index.iloc[rows].assign(row=rows).sample(frac=1, random_state=0)
    cell = [name for name in ("env", "label", "attribute") if name in shuffled]
    turn = shuffled.groupby(cell).cumcount().to_numpy()
    cell_count = int((turn == 0).sum())
    chosen = turn.argsort(kind="stable")[: max(size, cell_count)]
    return np.sort(shuffled["row"].to_numpy()[chosen])


def _logits_and_saliency(structure: Structure, rows: np.ndarray) -> tuple[Tensor, pd.DataFrame]:
    """Saliency is averaged over the training and validation samples, for each side."""
    task, data, gates = structure.task, structure.task.data, structure.network.gates
    seen = np.ones(len(data.index), bool)
    seen[data.rows("test")] = False
    known = seen & data.has_side()
    is_ood = data.is_ood() if known.any() else known
    members = np.stack([known & ~is_ood, known & is_ood, seen]).astype(np.float32)
    on_device = task.on_device(members)
    sums = [torch.zeros(len(SIDES), len(gate.mask), device=on_device.device) for gate in gates]
    parts = []
    with parametrize.cached():
        for batch, logits in task.passes(structure.network, rows):
            parts.append(logits)
            for total, gate in zip(sums, gates, strict=True):
                total += on_device[:, batch] @ gate.saliency
    sizes = torch.from_numpy(members[:, rows].sum(1, keepdims=True))
    means = torch.cat([torch.zeros(len(SIDES), 0), *(total.cpu() / sizes for total in sums)], 1)
    channels = _channels_of(gates)
    channels["kept"] = [each > 0 for gate in gates for each in gate.mask.tolist()]
    return torch.cat(parts).cpu(), channels.join(pd.DataFrame(means.T.numpy(), columns=SIDES))


def _channels_of(gates: list[Any]) -> pd.DataFrame:
    places = [(n, channel) for n, gate in enumerate(gates, 1) for channel in range(len(gate.mask))]
    return pd.DataFrame(places, columns=["layer", "channel"])


def _layer_saliency(channels: pd.DataFrame) -> list[dict[str, Any]]:
    """Over the kept channels. Counting pruned ones as 0 would lower the mean by construction."""
    if channels.empty:
        return []
    means = channels[channels["kept"].astype(bool)].groupby("layer")[list(SIDES)].mean()
    values = means.stack().dropna().rename_axis(["layer", "side"]).reset_index(name="value")
    return list(values.assign(quantity="saliency").to_dict("records"))


def sensitivity(network: Network, task: Task) -> pd.DataFrame | None:
    """Taken before each gate's mask. None without gates or attributes."""
    data, gates = task.data, network.gates
    rows = _test_rows(task)
    rows = rows[data.has_attribute()[rows]]
    if not gates or not len(rows):
        return None
    rows = np.sort(
        np.random.RandomState(0).permutation(rows)[: task.spec.train.curve_images or SAMPLE]
    )
    parts = [torch.cat([gate.pooled for gate in gates], 1) for _ in task.passes(network, rows)]
    labels, attributes = data.column("label")[rows], data.column("attribute")[rows]
    found = shares(torch.cat(parts).cpu().numpy(), labels, attributes)
    return _channels_of(gates).assign(attribute=found[0], label=found[1])


def shares(responses: np.ndarray, labels: np.ndarray, attributes: np.ndarray) -> list[np.ndarray]:
    """Percent of each channel's variance that the attribute explains within a class, and that
    the class explains within an attribute. Every cell of class x attribute weighs the same.
    """
    pairs = np.stack([labels, attributes], 1)
    cells, cell_of, sizes = np.unique(pairs, axis=0, return_inverse=True, return_counts=True)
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
    return [100 * (explained(fixed) / total).clip(max=1) for fixed in cells.T]
