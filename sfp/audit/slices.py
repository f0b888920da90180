"""Find coherent sets of images that a model fails on, in one half, and test them in the other.

A slice must fail more often than its own classes do, so a weak class is no finding.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy
from scipy.stats import hypergeom

MOST_SLICES, SMALLEST, LARGEST_SHARE = 6, 5, 0.6
AXES = 128  # principal axes of each view
RIDGES = (0.03, 0.3, 3.0)  # times the mean variance along an axis, for each image
MOST_CLASSES = 30  # searched one by one; the rest are searched together only
LEAST_EVIDENCE = 3.0  # log likelihood ratio in the searched half, for a slice to be tested
FIRST_LEVEL, OTHERS_LEVEL = 0.015, 0.01  # the chance of a false finding is at most their sum
LEAST_GAP = 0.1  # in error rate
LAST = "weak head"  # its slice holds every hard image, and so would swallow the purer ones
Views = Mapping[str, np.ndarray]


class Slice(NamedTuple):
    evidence: float  # in the searched half
    scores: np.ndarray  # how typical of it each image is
    members: np.ndarray
    view: str
    p_value: float = 1.0
    expected: float = 0.0  # the error rate of its classes' other images, in the tested half
    confirmed: bool = False


def find_slices(
    views: Views, labels: np.ndarray, wrong: np.ndarray, searched: np.ndarray, tested: np.ndarray
) -> list[Slice]:
    """No error of the `tested` half is read until every slice is fixed."""
    found, free = _search(views, labels, wrong & searched, searched), tested
    for number, each in enumerate(found):
        inside = each.members & free
        p_value, expected = _test(inside[free], labels[free], wrong[free])
        level = OTHERS_LEVEL / (len(found) - 1) if number else FIRST_LEVEL
        confirmed = bool(p_value <= level and wrong[inside].mean() - expected >= LEAST_GAP)
        found[number] = each._replace(p_value=p_value, expected=expected, confirmed=confirmed)
        if confirmed:  # the next is compared with the images that no slice explains
            free = free & ~inside
    return found


def _search(views: Views, labels: np.ndarray, wrong: np.ndarray, half: np.ndarray) -> list[Slice]:
    spaces = {name: _space(values, labels) for name, values in views.items()}
    free, found = np.ones(len(labels), bool), list[Slice]()
    while len(found) < MOST_SLICES:
        errors = np.bincount(labels[wrong & free], minlength=labels.max() + 1)
        worst = (-errors).argsort(kind="stable")[:MOST_CLASSES]
        weakest = worst[errors[worst] >= SMALLEST]
        scopes = [free, *(free & (labels == label) for label in weakest if len(errors) > 1)]
        tried = (each for scope in scopes for each in _tried(spaces, labels, wrong, scope, half))
        strong = (each for each in tried if each.evidence >= LEAST_EVIDENCE)
        if not (best := max(strong, key=lambda x: (x.view != LAST, x.evidence), default=None)):
            break
        found.append(best)
        free &= ~best.members
    return found


def _space(values: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Standardised features; and their principal axes within the classes. It reads no error."""
    plain = (values - values.mean(0)) / (values.std(0) + 1e-6)
    means = np.stack([plain[labels == label].mean(0) for label in range(labels.max() + 1)])
    centred = plain - means[labels]
    axes = np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :AXES]
    return plain, (centred @ axes).astype(float)


def _tried(
    spaces: dict[str, Any], labels: np.ndarray, wrong: np.ndarray, scope: np.ndarray, half: Any
) -> Iterator[Slice]:
    """Slices of the images in `scope`, found in those of them that are in the searched `half`."""
    rows = np.flatnonzero(scope & half)
    if len(rows) < 2 * SMALLEST or wrong[rows].sum() < SMALLEST - 2:
        return
    own = labels[rows]
    rates = (np.bincount(own, wrong[rows]) / np.bincount(own).clip(1))[own]
    excess = wrong[rows] - rates

    def best(view: str, scores: np.ndarray, choices: int) -> Slice:
        evidence, threshold = _best_cut(scores[rows], wrong[rows], rates)
        return Slice(evidence - np.log(choices), scores, scope & (scores > threshold), view)

    for view, (plain, axes) in spaces.items():
        # The direction in which errors rise. A searched image is scored as if it had been left out.
        centred = axes - axes[rows].mean(0)
        left, values, right = np.linalg.svd(centred[rows], full_matrices=False)
        for ridge in RIDGES:
            shrunk = values**2 / (values**2 + ridge * len(rows) * axes.var(0).mean() + 1e-12)
            leverage = left**2 @ shrunk
            scores = centred @ (right.T @ (shrunk / values.clip(1e-9) * (left.T @ excess)))
            scores[rows] = (scores[rows] - leverage * excess) / (1 - leverage)
            yield best(view, scores, len(RIDGES))

        # One trait or one place alone, which a regression would dilute with hundreds of others.
        rise = excess @ plain[rows]
        for column in (-np.abs(rise)).argsort()[:6] if view != "content" else ():
            yield best(view, plain[:, column] * np.sign(rise[column]), 2 * plain.shape[1])


def _best_cut(scores: np.ndarray, wrong: np.ndarray, rates: np.ndarray) -> tuple[float, float]:
    """Where the images above differ most from those below, by a likelihood ratio."""
    order = (-scores).argsort(kind="stable")
    ranked, sizes = scores[order], np.arange(1, len(order))
    errors, expected = wrong[order].cumsum()[:-1], rates[order].cumsum()[:-1]

    def surprise(found: np.ndarray, usual: np.ndarray, count: np.ndarray) -> Any:
        sides = ((found, usual), (count - found, count - usual))
        return sum(xlogy(seen, seen / mean.clip(1e-9)) for seen, mean in sides)

    evidence = surprise(errors, expected, sizes)
    evidence += surprise(wrong.sum() - errors, rates.sum() - expected, len(order) - sizes)
    allowed = (errors > expected) & (sizes >= SMALLEST) & (sizes <= LARGEST_SHARE * len(order))
    evidence = np.where(allowed & (ranked[:-1] > ranked[1:]), evidence, 0)
    cut = int(evidence.argmax())
    return float(evidence[cut]), float(ranked[cut : cut + 2].mean())


def _test(inside: np.ndarray, labels: np.ndarray, wrong: np.ndarray) -> tuple[float, float]:
    """The exact chance of so many errors inside, were each class's errors spread at random; and
    the error rate that the images outside would lead one to expect.
    """
    probabilities, expected = np.ones(1), 0.0
    for label in np.unique(labels[inside]):
        own, drawn = labels == label, int((inside & (labels == label)).sum())
        errors = hypergeom.pmf(np.arange(drawn + 1), own.sum(), wrong[own].sum(), drawn)
        probabilities = np.convolve(probabilities, errors)
        expected += drawn * wrong[own & ~inside if (own & ~inside).any() else own].mean()
    p_value = float(min(probabilities[int(wrong[inside].sum()) :].sum(), 1))
    return p_value, expected / max(int(inside.sum()), 1)
