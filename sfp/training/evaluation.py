"""A model and data to additive counts. Nothing here feeds back into training but `score`."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch.nn.utils import parametrize

from sfp.methods.base.cells import ID, OOD, cell_score
from sfp.methods.base.structure import Structure
from sfp.methods.base.task import Task
from sfp.store.metrics import metrics

TRAIN_SAMPLE = 2500  # training accuracy is measured on this many rows, the same for every run
SIDES = ("ID", "OOD", "all")


@dataclass
class Evaluation:
    counts: pd.DataFrame  # a row for each cell of split x env x label x attribute
    trace: list[dict[str, Any]]
    predictions: pd.DataFrame
    channels: pd.DataFrame
    score: float  # under the run's selection rule
    finite: bool


def evaluate(structure: Structure, steps_done: int) -> Evaluation:
    task, data = structure.task, structure.task.data
    structure.before_evaluation(steps_done)
    train = training_sample(task)
    rows = np.concatenate([train, structure.validation_rows(), data.rows("test")])
    logits, channels = _logits_and_saliency(structure, rows)
    labels = torch.tensor(data.column("label")[rows])
    losses = F.cross_entropy(logits, labels, reduction="none")

    samples = data.index.iloc[rows].assign(
        predicted=logits.argmax(1).numpy(), loss=losses.double().numpy()
    )
    samples = samples.assign(correct=samples["predicted"] == samples["label"], count=1)
    cell = [name for name in ("split", "env", "label", "attribute") if name in samples]
    counts = samples.groupby(cell)[["count", "correct", "loss"]].sum().reset_index()
    counts.insert(0, "step", steps_done)

    trace = _sparsity(structure, channels) + _layer_saliency(channels)
    for name, value in structure.logged_scalars().items():
        trace.append({"quantity": re.sub(r'[\s,"]+', "_", name), "value": float(value)})
    if "attribute" in data.index and (
        taken := structure.taken_for_ood(train, losses[: len(train)])
    ):
        known = data.has_side()[taken[0]]
        trace += _split_quality(taken[1][known], data.is_ood()[taken[0]][known])
    held_out = samples[samples["split"] != "train"].rename_axis("row").reset_index()
    return Evaluation(
        counts,
        [{"step": steps_done} | entry for entry in trace],
        held_out[["row", "split", "label", "predicted", "loss"]],
        channels,
        _score(task, samples) if structure.held_out_score is None else structure.held_out_score,
        bool(logits.isfinite().all()),
    )


def training_sample(task: Task) -> np.ndarray:
    return np.sort(np.random.RandomState(0).permutation(task.train_rows)[:TRAIN_SAMPLE])


def _logits_and_saliency(
    structure: Structure, rows: np.ndarray
) -> tuple[torch.Tensor, pd.DataFrame]:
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
    layers = [
        pd.DataFrame((total.cpu() / sizes).T.double().numpy(), columns=SIDES)
        .assign(layer=layer, kept=gate.mask.detach().cpu().numpy() > 0)
        .rename_axis("channel")
        .reset_index()
        for layer, (total, gate) in enumerate(zip(sums, gates, strict=True), 1)
    ]
    columns = ["layer", "channel", "kept", *SIDES]
    channels = pd.concat(layers)[columns] if gates else pd.DataFrame(columns=columns)
    return torch.cat(parts).cpu(), channels


def _layer_saliency(channels: pd.DataFrame) -> list[dict[str, Any]]:
    """Over the kept channels. Counting pruned ones as 0 would lower the mean by construction."""
    if channels.empty:
        return []
    means = channels[channels["kept"].astype(bool)].groupby("layer")[list(SIDES)].mean()
    return [
        {"quantity": "saliency", "layer": layer, "side": side, "value": float(row[side])}
        for layer, row in means.iterrows()
        for side in SIDES
        if pd.notna(row[side])
    ]


@torch.no_grad()
def _sparsity(structure: Structure, channels: pd.DataFrame) -> list[dict[str, Any]]:
    weights = [layer.weight for layer in structure.network.weighted_layers()]
    zeros = sum(int((weight == 0).sum()) for weight in weights) / sum(w.numel() for w in weights)
    removed = 1 - float(channels["kept"].mean()) if len(channels) else 0.0
    return [
        {"quantity": "channels_removed", "value": 100 * removed},
        {"quantity": "weights_removed", "value": 100 * zeros},
    ]


def _split_quality(taken: np.ndarray, truth: np.ndarray) -> list[dict[str, Any]]:
    hits = int((taken & truth).sum())
    totals = {"split_precision": int(taken.sum()), "split_recall": int(truth.sum())}
    return [
        {"quantity": name, "value": 100 * hits / total} for name, total in totals.items() if total
    ]


def _score(task: Task, samples: pd.DataFrame) -> float:
    """`last` takes no part in choosing a step, but its score chooses among a sweep's points."""
    rule = task.spec.selection
    samples = samples[samples["split"] == ("test" if rule == "oracle" else "val")]
    if rule in ("val_group_mean", "val_worst_group"):
        samples = samples[samples["attribute"] >= 0] if "attribute" in samples else samples
        if set(task.data.column("label")[task.train_rows]) - set(samples["label"]):
            return np.nan  # a model that never names the absent class would look perfect
    if rule == "val_cells":
        split = task.parents["selection"].outputs()
        return cell_score(
            samples["correct"].to_numpy(), samples["label"].to_numpy(), split["side"][samples.index]
        )
    if rule == "val_split":
        sides = task.parents["selection"].outputs()["side"][samples.index]
        judged = np.isin(sides, (ID, OOD))
        return float(100 * samples["correct"][judged].groupby(sides[judged]).mean().mean())
    if rule in ("val_group_mean", "val_worst_group"):
        return metrics(samples)[rule.removeprefix("val_")]
    return 100 * int(samples["correct"].sum()) / len(samples) if len(samples) else np.nan
