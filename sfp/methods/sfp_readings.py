"""Our two readings of the appendix of SFP (Wang et al., ACM Multimedia 2024).

Both take a sample for ID when its loss is at most Delta (A.4).

The penalty form adds Eq. 31's term to the loss: eta times the sum over layers of the mean norm of
the ID samples' feature maps. As in Lemma A.7, eta is twice the prediction error e.

The update form does what Eq. 34 to 37 describe: it cancels the update that ID samples ask for.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.heads import one_hot
from sfp.methods.base.pruning import Pruned, Pruning, Rank
from sfp.methods.base.structure import Batch, masked_mean, sample_losses
from sfp.specs.base import NonNegative, Positive, Share
from sfp.specs.search import Range

if TYPE_CHECKING:
    from sfp.models.gate import Gate
    from sfp.store.runs import Run

Delta = Literal["mean", "median", "decile"] | Positive
OUR_READING = "is our reading of the paper's appendix; the paper's own method is SFP"
FEWEST = 4  # samples that a batch's update is spread over, however few are above Delta


class SfpPenalty(Pruned["SfpPenalty.Settings"]):
    """The penalty form."""

    presets = {"SFP-penalty": {}}
    ranges = {"eta": Range(low=0.1, high=10, log=True)}

    class Settings(Pruning):
        name: str = "sfp"
        eta: NonNegative = 1  # a factor on 2e
        error: Literal["sample", "batch", "constant"] = "sample"
        delta: Delta = "mean"
        norm: Literal["l1", "l2"] = "l2"
        target: Literal["features", "saliency"] = "features"
        rank: Rank = "saliency"

    @staticmethod
    def caveat(run: "Run") -> str:
        """Say that this is not the paper's own method."""
        return OUR_READING

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Return Eq. 31's second term."""
        settings = self.settings
        penalty = sfp_penalty(
            self.gates,
            logits,
            batch.labels,
            delta=settings.delta,
            error=settings.error,
            norm=settings.norm,
            target=settings.target,
        )
        return penalty * settings.eta

    def taken_for_ood(self, rows: np.ndarray, losses: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return these rows, and which of them are above Delta."""
        return rows, ~is_low(losses, self.settings.delta).numpy()


class SfpUpdate(Pruned["SfpUpdate.Settings"]):
    """The update form."""

    presets = {"SFP-update": {"structure": {"across_layers": True}}}
    ranges = {"cancel": Range(low=0.8, high=1)}

    class Settings(Pruning):
        name: str = "sfp_update"
        delta: Delta = "mean"
        cancel: Share = 1  # of each ID sample's gradient
        eta: NonNegative = 0  # of Eq. 31's penalty, on the saliency of ID samples

    @staticmethod
    def caveat(run: "Run") -> str:
        """Say that this is not the paper's own method."""
        return OUR_READING

    def weigh_samples(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Take weight from the ID samples, and spread it over the others."""
        losses = sample_losses(logits, batch.labels)
        is_id = is_low(losses, self.settings.delta)
        weights: Tensor = 1 - self.settings.cancel * is_id.float()
        total = weights.sum().clamp(min=FEWEST)
        return weights * (len(weights) / total)

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor | None:
        """Return eta times the saliency of the ID samples."""
        if not self.settings.eta:
            return None
        saliency = sfp_penalty(
            self.gates,
            logits,
            batch.labels,
            delta=self.settings.delta,
            error="constant",
            norm="l1",
            target="saliency",
        )
        return saliency * self.settings.eta

    def taken_for_ood(self, rows: np.ndarray, losses: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return these rows, and which of them are above Delta."""
        return rows, ~is_low(losses, self.settings.delta).numpy()


def sfp_penalty(
    gates: Sequence["Gate"],
    logits: Tensor,
    labels: Tensor,
    *,
    delta: str | float = "mean",
    error: str = "sample",
    norm: str = "l2",
    target: str = "features",
) -> Tensor:
    """Return Eq. 31's second term, with eta = 2e.

    Args:
        gates: Gates through which the batch has just passed.
        logits: Samples x classes. No gradient flows through them.
        labels: Each sample's class.
        delta: The loss up to which a sample is ID: the batch's `mean`, its `median`, `decile`
            for all but the hardest tenth, or a number.
        error: Whether e is each `sample`'s own, the `batch`'s mean, or the `constant` 1/2.
        norm: `l1` or `l2`, each divided by the layer's size.
        target: What the norm is taken of: the gated `features`, or the `saliency`.
    """
    logits = logits.detach().float()
    losses = sample_losses(logits, labels)
    is_id = is_low(losses, delta)
    targets = one_hot(labels, logits.shape[1])
    misses = logits.softmax(1) - targets
    errors = misses.norm(dim=1)
    error_by_kind = {
        "sample": errors,
        "batch": errors.mean(),
        "constant": 0.5,
    }
    eta = 2 * error_by_kind[error]
    norms = sum(_norms(gate, norm, target) for gate in gates)
    return masked_mean(eta * norms, is_id)


def is_low(losses: Tensor, delta: str | float) -> Tensor:
    """Mark the losses that are at most Delta."""
    if delta == "mean":
        return losses <= losses.mean()
    if delta == "median":
        return losses <= losses.median()
    if delta == "decile":
        return losses <= losses.quantile(0.9)
    return losses <= float(delta)


def _norms(gate: "Gate", norm: str, target: str) -> Tensor:
    """Return each sample's norm, scaled so that layers of any size count alike."""
    if target == "saliency":
        saliency = gate.saliency * gate.mask.detach()
        if norm == "l1":
            return saliency.mean(1)
        return _root_mean_square(saliency)
    if norm == "l1":
        # Gates follow a ReLU, so pooling has already summed the magnitudes.
        return gate.response.mean(1)
    channels_last = gate.output.movedim(1, -1)  # as it lies in memory, so flattening copies nothing
    return _root_mean_square(channels_last)


def _root_mean_square(values: Tensor) -> Tensor:
    flat = values.flatten(1)
    norms: Tensor = torch.linalg.vector_norm(flat, dim=1)
    size = flat.shape[1]
    return norms.float() / float(size**0.5)
