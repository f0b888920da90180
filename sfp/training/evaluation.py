"""Score a model on its data, as additive counts. Only the `score` feeds back into training."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.utils import parametrize

from sfp.methods.base.structure import Structure, sample_losses
from sfp.training.channels import SaliencyMeans, saliency_by_layer
from sfp.training.scored_rows import scored_rows

CELL_COLUMNS = ("split", "env", "label", "attribute")
TraceEntry = dict[str, str | float]  # a step, a quantity and a value; perhaps a layer and a side


@dataclass(frozen=True)
class Evaluation:
    """All that is measured of a model after some step.

    Attributes:
        counts: The images, right answers and loss in each cell of split x env x label x attribute.
        trace: What the structure logs, how much is pruned, and each gate's mean saliency.
        predictions: A row for each validation and test image that was scored.
        probabilities: For each row of `predictions`, and each class.
        channels: Whether each gated channel is kept, and its mean saliency on each side.
        score: Under the run's selection rule.
        finite: Whether every logit is.
    """

    counts: pd.DataFrame
    trace: list[TraceEntry]
    predictions: pd.DataFrame
    probabilities: Tensor
    channels: pd.DataFrame
    score: float
    finite: bool


def evaluate(structure: Structure, steps_done: int) -> Evaluation:
    """Score a structure's network on a sample of the training images, and on the held-out ones."""
    task = structure.task
    structure.before_evaluation(steps_done)
    train, val, test = scored_rows(task, steps_done)
    rows = np.concatenate([train, val, test])
    logits, channels = _logits_and_channels(structure, rows)
    labels = task.data.column("label")[rows]
    losses = sample_losses(logits, torch.tensor(labels))

    samples = task.data.index.iloc[rows]
    samples = samples.rename_axis("row").reset_index()
    samples["predicted"] = logits.argmax(1).numpy()
    samples["correct"] = samples["predicted"] == samples["label"]
    samples["loss"] = losses.double().numpy()
    held_out = samples.iloc[len(train) :]
    held_out = held_out.reset_index(drop=True)

    scalars = _how_much_is_removed(structure, channels)
    scalars |= _logged_by(structure)
    train_losses = losses[: len(train)]
    scalars |= _quality_of_split(structure, train, train_losses)
    trace: list[TraceEntry] = []
    for name, value in scalars.items():
        trace.append({"quantity": name, "value": float(value)})
    trace += saliency_by_layer(channels)
    return Evaluation(
        counts=_counts(samples, steps_done),
        trace=[{"step": steps_done, **entry} for entry in trace],
        predictions=held_out[["row", "split", "label", "predicted", "loss"]],
        probabilities=logits[len(train) :].softmax(1),
        channels=channels,
        score=_score(structure, held_out),
        finite=bool(logits.isfinite().all()),
    )


def _logits_and_channels(structure: Structure, rows: np.ndarray) -> tuple[Tensor, pd.DataFrame]:
    """Pass these rows through the network once, for their logits and for the gates' saliency."""
    task = structure.task
    saliency = SaliencyMeans(task, structure.network.gates)
    parts = []
    with parametrize.cached():  # masked weights are then multiplied out only once
        for batch, logits in task.passes(structure.network, rows):
            parts.append(logits)
            saliency.add(batch)
    all_logits = torch.cat(parts).cpu()
    return all_logits, saliency.table(rows)


def _counts(samples: pd.DataFrame, steps_done: int) -> pd.DataFrame:
    """Sum the images, the right answers and the loss in each cell."""
    cell = [name for name in CELL_COLUMNS if name in samples]
    by_cell = samples.assign(count=1).groupby(cell)
    sums = by_cell[["count", "correct", "loss"]].sum()
    counts = sums.reset_index()
    counts.insert(0, "step", steps_done)
    return counts


def _score(structure: Structure, held_out: pd.DataFrame) -> float:
    """Apply the run's selection rule, unless the structure has had to score itself."""
    if structure.held_out_score is not None:
        return structure.held_out_score
    rule = structure.task.spec.rule
    judged = held_out[held_out["split"] == rule.split]
    return structure.task.score(
        rule,
        rows=judged["row"].to_numpy(),
        correct=judged["correct"].to_numpy(),
    )


def _how_much_is_removed(structure: Structure, channels: pd.DataFrame) -> dict[str, float]:
    """Return the percentages of the gated channels, and of the weights, that are pruned."""
    kept_share = 1.0  # without gates
    if len(channels):
        kept_share = float(channels["kept"].mean())
    layers = structure.network.weighted_layers()
    weight_count = sum(layer.weight.numel() for layer in layers)
    return {
        "channels_removed": 100 * (1 - kept_share),
        "weights_removed": 100 * structure.count_removed_weights() / weight_count,
    }


def _logged_by(structure: Structure) -> dict[str, float]:
    """Return the structure's own numbers, under names that need no quotes in a CSV."""
    scalars = {}
    for name, value in structure.logged_scalars().items():
        plain_name = re.sub(r'[\s,"]+', "_", name)
        scalars[plain_name] = value
    return scalars


def _quality_of_split(structure: Structure, train: np.ndarray, losses: Tensor) -> dict[str, float]:
    """Compare what a method takes for OOD with the truth, in percent, where both are known."""
    taken = structure.taken_for_ood(train, losses)
    if taken is None:
        return {}
    rows, is_taken = taken
    data = structure.task.data
    is_known = data.has_side()[rows]
    found = is_taken[is_known]
    truth = data.is_ood()[rows[is_known]]

    hits = (found & truth).sum()
    quality: dict[str, float] = {}
    if found.any():
        quality["split_precision"] = 100 * hits / found.sum()
    if truth.any():
        quality["split_recall"] = 100 * hits / truth.sum()
    return quality
