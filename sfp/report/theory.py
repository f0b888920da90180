"""Appendix A's linear model, simulated. docs/methods.md gives the set-up."""

import itertools

import numpy as np
import pandas as pd

from sfp.report.stats import Estimate, estimate

SEEDS = range(10)
RANK, OUTPUTS = 8, 8  # of each side's subspace, and of the model
ID_SHARES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
OVERLAPS = (0.0, 0.5, 0.8, 1.0)  # the cosine of every principal angle between the subspaces
ETAS = (0, 0.25, 0.5, 0.75, 1, 1.5, 2)


def _trained(seed: int, id_share: float, overlap: float) -> tuple[np.ndarray, ...]:
    """Twenty steps of gradient descent: at convergence both losses are 0, and there is no gap."""
    rng = np.random.RandomState(seed)
    basis = np.linalg.qr(rng.randn(2 * RANK, 2 * RANK))[0]
    inside = basis[:, :RANK]
    outside = overlap * inside + np.sqrt(1 - overlap**2) * basis[:, RANK:]
    truth = rng.randn(OUTPUTS, 2 * RANK) / np.sqrt(OUTPUTS * RANK)
    covariance = id_share * inside @ inside.T + (1 - id_share) * outside @ outside.T
    weights = np.zeros_like(truth)
    for _ in range(20):
        weights -= 0.05 * 2 * (weights - truth) @ covariance
    return weights, truth, inside, outside


def _energy(matrix: np.ndarray, subspace: np.ndarray) -> float:
    """The mean squared output on unit Gaussian inputs from a subspace."""
    return float(np.square(matrix @ subspace).sum())


def gap() -> pd.DataFrame:
    """Eq. 26."""
    rows = []
    for seed, share, overlap in itertools.product(SEEDS, ID_SHARES, OVERLAPS):
        weights, truth, inside, outside = _trained(seed, share, overlap)
        value = _energy(weights - truth, outside) - _energy(weights - truth, inside)
        rows.append((seed, f"overlap {overlap:g}", share**2 - (1 - share) ** 2, value, overlap))
    return pd.DataFrame(rows, columns=["seed", "line", "x", "value", "overlap"])


def truncation() -> pd.DataFrame:
    """Lemma A.6: drop the smallest singular values of the model's projection on the ID subspace."""
    rows = []
    for seed in SEEDS:
        weights, truth, inside, outside = _trained(seed, 0.9, 0.5)
        left, values, right = np.linalg.svd(weights @ inside)
        for dropped in range(RANK + 1):
            weakest = slice(RANK - dropped, RANK)
            sparse = weights - (left[:, weakest] * values[weakest]) @ right[weakest] @ inside.T
            losses = [_energy(sparse - truth, side) for side in (inside, outside)]
            lines = {"ID loss": losses[0], "OOD loss": losses[1], "gap": losses[1] - losses[0]}
            rows += [(seed, line, dropped, value) for line, value in lines.items()]
    return pd.DataFrame(rows, columns=["seed", "line", "x", "value"])


def eta() -> pd.DataFrame:
    """Lemma A.7: an invariant feature on both sides, a spurious one on ID, and another on OOD."""
    rows = []
    for seed in SEEDS:
        rng = np.random.RandomState(seed)
        labels, is_id = rng.choice([-1.0, 1.0], 1000), np.arange(1000) < 900
        present = np.stack([np.ones(1000), is_id, ~is_id], 1)
        features = present * (labels[:, None] + 0.3 * rng.randn(1000, 3))
        for ratio in ETAS:
            weights = np.zeros(3)
            for _ in range(500):
                errors = labels - features @ weights
                shrinkage = (ratio * 2 * np.abs(errors) * is_id) @ np.abs(features) / 1000
                weights = weights + 0.02 * 2 * errors @ features / 1000
                # The L1 penalty's proximal step, which stops at 0 where a subgradient would jitter.
                weights = np.sign(weights) * np.maximum(np.abs(weights) - 0.02 * shrinkage, 0)
            lines = zip(("invariant", "spurious", "OOD only"), weights, strict=True)
            rows += [(seed, line, ratio, value) for line, value in lines]
    return pd.DataFrame(rows, columns=["seed", "line", "x", "value"])


def gap_verdict(gaps: pd.DataFrame) -> tuple[Estimate, bool, str]:
    """The gap against Eq. 26's prediction: a line of slope 1, within a quarter, that fits."""
    seeds = [(rows["x"] * (1 - rows["overlap"]), rows["value"]) for _, rows in gaps.groupby("seed")]
    slope = estimate(np.polyfit(*points, 1)[0] for points in seeds)
    fit = estimate(100 * np.corrcoef(*points)[0, 1] ** 2 for points in seeds)
    holds = slope.ci_low > 0 and abs(slope.mean - 1) <= 0.25 and fit.ci_low >= 80
    return slope, holds, f"the gap's slope against Eq. 26, which explains {fit.mean:.0f}% of it"


def verdict(claim: str) -> tuple[Estimate, bool, str]:
    """Our figure, whether the claim holds, and what the figure is."""
    if claim == "gap":
        return gap_verdict(gap())
    values = (truncation() if claim == "truncation" else eta()).pivot(
        index="seed", columns=["line", "x"], values="value"
    )
    if claim == "truncation":
        fall = estimate(100 * (1 - values["gap"][RANK // 2] / values["gap"][0]))
        ood = estimate(100 * (values["OOD loss"][RANK // 2] / values["OOD loss"][0] - 1))
        words = f"% fall of the gap with half dropped; OOD loss changes by {ood.mean:+.0f}%"
        return fall, fall.ci_low > 0, words
    spurious, invariant = (
        estimate(100 * (1 - values[line][1] / values[line][0]))
        for line in ("spurious", "invariant")
    )
    words = f"% fall of the spurious weight; the invariant one changes by {-invariant.mean:+.0f}%"
    return spurious, spurious.ci_low > 0 and invariant.ci_high < 10, words
