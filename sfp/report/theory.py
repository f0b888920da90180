"""The linear model of the paper's Appendix A, simulated, and the verdicts on what it predicts.

Each simulation returns a table with a `value` for each `seed`, `line` and `x`. The set-ups and the
thresholds of the verdicts are ours; docs/drawing.md gives them.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from sfp.report.stats import Estimate, estimate

SEEDS = range(10)
COLUMNS = ["seed", "line", "x", "value"]

# The linear model of Eq. 26 and Lemma A.6.
RANK = 8  # of the subspace of ID inputs, and of that of OOD inputs
OUTPUTS = 8
STEPS = 20  # and no more, since at convergence both losses are 0 and there is no gap
RATE = 0.05
ID_SHARES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
OVERLAPS = (0.0, 0.5, 0.8, 1.0)  # the cosine of every principal angle between the subspaces

# The penalised regression of Lemma A.7.
FEATURES = ("invariant", "spurious", "OOD only")
SAMPLES = 1000
ID_SAMPLES = 900
NOISE = 0.3
PENALISED_STEPS = 500
PENALISED_RATE = 0.02
ETA_RATIOS = (0, 0.25, 0.5, 0.75, 1, 1.5, 2)  # eta, over twice a sample's error


class Finding(NamedTuple):
    """What a simulation says of a claim."""

    ours: Estimate
    holds: bool
    meaning: str  # what `ours` is a figure of


@dataclass(frozen=True)
class LinearTask:
    """A true linear map, whose ID and OOD inputs are unit Gaussians in two subspaces."""

    truth: np.ndarray
    id_basis: np.ndarray
    ood_basis: np.ndarray

    @classmethod
    def random(cls, seed: int, overlap: float) -> "LinearTask":
        """Draw a task whose two subspaces have the given overlap."""
        rng = np.random.RandomState(seed)
        inputs = 2 * RANK
        gaussian = rng.randn(inputs, inputs)
        basis = np.linalg.qr(gaussian).Q
        id_basis = basis[:, :RANK]
        orthogonal = basis[:, RANK:]
        orthogonal_share = np.sqrt(1 - overlap**2)
        ood_basis = overlap * id_basis + orthogonal_share * orthogonal
        truth = rng.randn(OUTPUTS, inputs) / np.sqrt(OUTPUTS * RANK)
        return cls(truth, id_basis, ood_basis)

    def train(self, id_share: float) -> np.ndarray:
        """Return the weights after some steps of gradient descent on a mix of both sides."""
        id_part = id_share * self.id_basis @ self.id_basis.T
        ood_part = (1 - id_share) * self.ood_basis @ self.ood_basis.T
        covariance = id_part + ood_part
        weights = np.zeros_like(self.truth)
        for _ in range(STEPS):
            error = weights - self.truth
            weights -= RATE * 2 * error @ covariance
        return weights

    def losses(self, weights: np.ndarray) -> tuple[float, float]:
        """Return the mean squared error on ID inputs, and that on OOD inputs."""
        error = weights - self.truth
        id_loss = np.square(error @ self.id_basis).sum()
        ood_loss = np.square(error @ self.ood_basis).sum()
        return float(id_loss), float(ood_loss)


def gap() -> pd.DataFrame:
    """Simulate Eq. 26: the OOD loss less the ID loss, as the ID share of the data grows."""
    rows = []
    for seed, id_share, overlap in itertools.product(SEEDS, ID_SHARES, OVERLAPS):
        task = LinearTask.random(seed, overlap)
        weights = task.train(id_share)
        id_loss, ood_loss = task.losses(weights)
        ood_share = 1 - id_share
        row = {
            "seed": seed,
            "line": f"overlap {overlap:g}",
            "x": id_share**2 - ood_share**2,
            "value": ood_loss - id_loss,
            "overlap": overlap,
        }
        rows.append(row)
    return pd.DataFrame(rows, columns=[*COLUMNS, "overlap"])


def truncation() -> pd.DataFrame:
    """Simulate Lemma A.6: drop the smallest singular values of the model on the ID subspace."""
    rows = []
    for seed in SEEDS:
        task = LinearTask.random(seed, overlap=0.5)
        weights = task.train(id_share=0.9)
        on_id_inputs = weights @ task.id_basis
        left, values, right = np.linalg.svd(on_id_inputs)
        for dropped in range(RANK + 1):
            weakest = slice(RANK - dropped, RANK)
            scaled = left[:, weakest] * values[weakest]
            removed = scaled @ right[weakest]
            truncated = weights - removed @ task.id_basis.T
            id_loss, ood_loss = task.losses(truncated)
            lines = {
                "ID loss": id_loss,
                "OOD loss": ood_loss,
                "gap": ood_loss - id_loss,
            }
            for line, value in lines.items():
                rows.append((seed, line, dropped, value))
    return pd.DataFrame(rows, columns=COLUMNS)


def eta() -> pd.DataFrame:
    """Simulate Lemma A.7: the weights of three noisy features, as the penalty on ID samples grows.

    The invariant feature is in every sample, the spurious one in ID samples, and the third in OOD.
    """
    is_id = np.arange(SAMPLES) < ID_SAMPLES
    everywhere = np.ones(SAMPLES)
    is_present = np.column_stack([everywhere, is_id, ~is_id])
    rows = []
    for seed in SEEDS:
        rng = np.random.RandomState(seed)
        labels = rng.choice([-1.0, 1.0], SAMPLES)
        noise = NOISE * rng.randn(SAMPLES, len(FEATURES))
        noisy_labels = labels[:, None] + noise
        features = np.where(is_present, noisy_labels, 0)
        for ratio in ETA_RATIOS:
            weights = _penalised_fit(features, labels, is_id, ratio)
            for feature, weight in zip(FEATURES, weights, strict=True):
                rows.append((seed, feature, ratio, weight))
    return pd.DataFrame(rows, columns=COLUMNS)


def _penalised_fit(
    features: np.ndarray,
    labels: np.ndarray,
    is_id: np.ndarray,
    ratio: float,
) -> np.ndarray:
    """Fit least squares under an L1 penalty on each feature's response to the ID samples."""
    weights = np.zeros(len(FEATURES))
    magnitudes = np.abs(features)
    for _ in range(PENALISED_STEPS):
        errors = labels - features @ weights
        penalties = ratio * 2 * np.abs(errors)
        etas = np.where(is_id, penalties, 0)
        shrinkage = etas @ magnitudes / SAMPLES
        descent = PENALISED_RATE * 2 * errors @ features / SAMPLES
        weights = weights + descent
        # The penalty's proximal step, which stops at 0 where a subgradient would jitter.
        threshold = PENALISED_RATE * shrinkage
        shrunk = np.maximum(np.abs(weights) - threshold, 0)
        weights = np.sign(weights) * shrunk
    return weights


def verdict(claim: str) -> Finding:
    """Run the simulation behind the claim 'gap', 'truncation' or 'eta', and judge it."""
    if claim == "gap":
        return gap_verdict(gap())
    if claim == "truncation":
        return _truncation_verdict(truncation())
    return _eta_verdict(eta())


def gap_verdict(gaps: pd.DataFrame) -> Finding:
    """Eq. 26 holds if the gap follows its prediction with a slope of 1, within a quarter."""
    slopes = []
    explained = []
    for _, rows in gaps.groupby("seed"):
        predicted = rows["x"] * (1 - rows["overlap"])
        coefficients = np.polyfit(predicted, rows["value"], deg=1)
        slopes.append(coefficients[0])
        correlation = np.corrcoef(predicted, rows["value"])[0, 1]
        explained.append(100 * correlation**2)
    slope = estimate(slopes)
    fit = estimate(explained)
    rises = slope.ci_low > 0
    is_near_one = abs(slope.mean - 1) <= 0.25
    explains_most = fit.ci_low >= 80
    holds = rises and is_near_one and explains_most
    meaning = f"the gap's slope against Eq. 26, which explains {fit.mean:.0f}% of it"
    return Finding(slope, holds, meaning)


def _truncation_verdict(losses: pd.DataFrame) -> Finding:
    """Lemma A.6 holds if the gap falls when half of the singular values are dropped."""
    half = RANK // 2
    gap_fall = _fall(losses, "gap", x=half)
    ood_fall = _fall(losses, "OOD loss", x=half)
    meaning = f"% fall of the gap with half dropped; OOD loss changes by {-ood_fall.mean:+.0f}%"
    holds = gap_fall.ci_low > 0
    return Finding(gap_fall, holds, meaning)


def _eta_verdict(weights: pd.DataFrame) -> Finding:
    """Lemma A.7 holds if the spurious weight falls, and the invariant one by under a tenth."""
    spurious = _fall(weights, "spurious", 1)
    invariant = _fall(weights, "invariant", 1)
    holds = spurious.ci_low > 0 and invariant.ci_high < 10
    meaning = f"% fall of the spurious weight; the invariant one changes by {-invariant.mean:+.0f}%"
    return Finding(spurious, holds, meaning)


def _fall(table: pd.DataFrame, line: str, x: float) -> Estimate:
    """Estimate by what percentage a line falls from 0 to `x`."""
    own = table[table["line"] == line]
    by_seed = own.pivot(index="seed", columns="x", values="value")
    share_left = by_seed[x] / by_seed[0]
    return estimate(100 * (1 - share_left))
