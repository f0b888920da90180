"""Find coherent sets of images that a model fails on, in one half, and test them in the other.

A slice must fail more often than its own classes do, so a weak class is no finding. The idea is
that of Domino (Eyuboglu et al. 2022), Spotlight (d'Eon et al. 2022) and GEORGE (Sohoni et al.
2020).
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import xlogy
from scipy.stats import hypergeom

MOST_SLICES = 6
SMALLEST = 5  # images in a slice
LARGEST_SHARE = 0.6  # of the images that were searched
AXES = 128  # principal axes of each view
RIDGES = (0.03, 0.3, 3.0)  # times the mean variance along an axis, for each image
SINGLE_FEATURES = 6  # of each view, that are also tried alone
MOST_CLASSES = 30  # searched one by one; the rest are searched together only
LEAST_EVIDENCE = 3.0  # log likelihood ratio in the searched half, for a slice to be tested
LEAST_GAP = 0.1  # in error rate
# The chance of a false finding is at most the sum of these two.
FIRST_LEVEL = 0.015
OTHERS_LEVEL = 0.01
# This view's slice holds every hard image. It is a last resort, or it would swallow the purer ones.
WEAK_HEAD = "weak head"

Views = Mapping[str, np.ndarray]  # by name, images x features


@dataclass(frozen=True)
class Slice:
    """A set of similar images on which the model may fail.

    Attributes:
        evidence: A log likelihood ratio, in the searched half.
        scores: How typical of the slice each image is.
        members: Whether each image belongs to it.
        view: The name of the features in which it was found.
        p_value: The chance of so many errors in the tested half, were it no slice.
        expected: The error rate of its classes' other images, in the tested half.
        confirmed: Whether it passed that test.
    """

    evidence: float
    scores: np.ndarray
    members: np.ndarray
    view: str
    p_value: float = 1.0
    expected: float = 0.0
    confirmed: bool = False


@dataclass(frozen=True)
class _Space:
    """A view, made ready for the search. Making it reads no error."""

    name: str
    standardised: np.ndarray
    projected: np.ndarray  # on the principal axes within the classes


def find_slices(
    views: Views, labels: np.ndarray, wrong: np.ndarray, searched: np.ndarray, tested: np.ndarray
) -> list[Slice]:
    """Return each slice that the `searched` images suggest, with its test on the `tested` ones.

    No error of the tested half is read until every slice is fixed.
    """
    candidates = _search(views, labels, wrong=wrong & searched, searched=searched)
    unexplained = tested
    slices = []
    for number, candidate in enumerate(candidates):
        inside = candidate.members & unexplained
        p_value, expected = _test(
            inside=inside[unexplained],
            labels=labels[unexplained],
            wrong=wrong[unexplained],
        )
        level = _level(number, len(candidates))
        confirmed = False
        if p_value <= level:
            gap = wrong[inside].mean() - expected
            confirmed = bool(gap >= LEAST_GAP)
        outcome = replace(candidate, p_value=p_value, expected=expected, confirmed=confirmed)
        slices.append(outcome)
        if confirmed:  # the next is compared with the images that no slice explains
            unexplained = unexplained & ~inside
    return slices


def _level(number: int, count: int) -> float:
    """Return the test's level for one of `count` candidates. Those after the first share theirs."""
    if number == 0:
        return FIRST_LEVEL
    return OTHERS_LEVEL / (count - 1)


def _search(
    views: Views, labels: np.ndarray, wrong: np.ndarray, searched: np.ndarray
) -> list[Slice]:
    """Take the strongest slice, set its images aside, and repeat."""
    spaces = [_space(name, features, labels) for name, features in views.items()]
    free = np.ones(len(labels), bool)
    found: list[Slice] = []
    while len(found) < MOST_SLICES:
        strong = (
            candidate
            for scope in _scopes(free, labels, wrong)
            for candidate in _candidates(spaces, labels, wrong, scope, searched)
            if candidate.evidence >= LEAST_EVIDENCE
        )
        best = max(strong, key=_precedence, default=None)
        if best is None:
            break
        found.append(best)
        free &= ~best.members
    return found


def _precedence(candidate: Slice) -> tuple[bool, float]:
    """Rank slices by their evidence, with the weak head's below all others."""
    return candidate.view != WEAK_HEAD, candidate.evidence


def _space(name: str, features: np.ndarray, labels: np.ndarray) -> _Space:
    """Standardise a view, and project it on its principal axes within the classes."""
    spread = features.std(axis=0) + 1e-6
    standardised = (features - features.mean(axis=0)) / spread
    means = []
    for label in range(labels.max() + 1):
        means.append(standardised[labels == label].mean(axis=0))
    class_means = np.stack(means)
    centred = standardised - class_means[labels]
    _, axes = np.linalg.eigh(centred.T @ centred)
    widest_axes = axes[:, ::-1][:, :AXES]
    projected = (centred @ widest_axes).astype(float)
    return _Space(name, standardised, projected)


def _scopes(free: np.ndarray, labels: np.ndarray, wrong: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the sets of images to search: all that are free, then each class with enough errors."""
    yield free
    labels_of_errors = labels[wrong & free]
    errors = np.bincount(labels_of_errors, minlength=labels.max() + 1)
    if len(errors) == 1:
        return
    worst_first = np.argsort(-errors, kind="stable")
    for label in worst_first[:MOST_CLASSES]:
        if errors[label] >= SMALLEST:
            yield free & (labels == label)


def _candidates(
    spaces: list[_Space],
    labels: np.ndarray,
    wrong: np.ndarray,
    scope: np.ndarray,
    searched: np.ndarray,
) -> Iterator[Slice]:
    """Yield slices of the images in `scope`, found in those of them that are `searched`."""
    rows = np.flatnonzero(scope & searched)
    has_few_images = len(rows) < 2 * SMALLEST
    has_few_errors = wrong[rows].sum() < SMALLEST - 2
    if has_few_images or has_few_errors:
        return
    row_labels = labels[rows]
    class_errors = np.bincount(row_labels, weights=wrong[rows])
    class_sizes = np.bincount(row_labels).clip(min=1)
    class_rates = class_errors / class_sizes
    usual_rates = class_rates[row_labels]
    excess = wrong[rows] - usual_rates

    def cut(space: _Space, scores: np.ndarray, choices: int) -> Slice:
        """Cut the scores at their best threshold, and charge for the choices that were tried."""
        evidence, threshold = _best_cut(scores[rows], wrong[rows], usual_rates)
        members = scope & (scores > threshold)
        return Slice(
            evidence=evidence - np.log(choices),
            scores=scores,
            members=members,
            view=space.name,
        )

    for space in spaces:
        for scores in _ridge_scores(space.projected, rows, excess):
            yield cut(space, scores, choices=len(RIDGES))
        if space.name != "content":
            width = space.standardised.shape[1]
            for scores in _single_feature_scores(space.standardised, rows, excess):
                yield cut(space, scores, choices=2 * width)


def _ridge_scores(points: np.ndarray, rows: np.ndarray, excess: np.ndarray) -> Iterator[np.ndarray]:
    """For each ridge, yield every image's place along the direction in which errors rise.

    An image of `rows`, on which that direction is fitted, is scored as if it had been left out.
    """
    centred = points - points[rows].mean(axis=0)
    left, singular, right = np.linalg.svd(centred[rows], full_matrices=False)
    squares = singular**2
    variance = points.var(axis=0).mean()
    for ridge in RIDGES:
        penalty = ridge * len(rows) * variance
        shrinkage = squares / (squares + penalty + 1e-12)
        gains = shrinkage / singular.clip(min=1e-9)
        coefficients = gains * (left.T @ excess)
        direction = right.T @ coefficients
        scores = centred @ direction
        leverage = left**2 @ shrinkage
        without_own_pull = scores[rows] - leverage * excess
        scores[rows] = without_own_pull / (1 - leverage)
        yield scores


def _single_feature_scores(
    features: np.ndarray, rows: np.ndarray, excess: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the features along which errors rise most, which a regression would dilute."""
    rise = excess @ features[rows]
    steepest_first = np.argsort(-np.abs(rise))
    for column in steepest_first[:SINGLE_FEATURES]:
        sign = np.sign(rise[column])
        yield features[:, column] * sign


def _best_cut(scores: np.ndarray, wrong: np.ndarray, rates: np.ndarray) -> tuple[float, float]:
    """Return the evidence and threshold at which the images above differ most from those below."""
    order = np.argsort(-scores, kind="stable")
    ranked = scores[order]
    # Entry n of each of these is for a cut below the image of rank n.
    sizes = np.arange(1, len(order))
    errors = wrong[order].cumsum()[:-1]
    expected = rates[order].cumsum()[:-1]

    above = _log_likelihood_ratio(errors, expected, sizes)
    below = _log_likelihood_ratio(
        errors=wrong.sum() - errors,
        expected=rates.sum() - expected,
        sizes=len(order) - sizes,
    )
    largest = LARGEST_SHARE * len(order)
    has_fitting_size = (sizes >= SMALLEST) & (sizes <= largest)
    parts_no_tie = ranked[:-1] > ranked[1:]
    is_allowed = (errors > expected) & has_fitting_size & parts_no_tie
    evidence = np.where(is_allowed, above + below, 0)

    best = int(evidence.argmax())
    either_side = ranked[best : best + 2]
    threshold = either_side.mean()
    return float(evidence[best]), float(threshold)


def _log_likelihood_ratio(
    errors: np.ndarray, expected: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """Compare the error rate that was seen with the expected one, under a binomial model."""
    right = sizes - errors
    expected_right = sizes - expected
    error_ratio = errors / expected.clip(min=1e-9)
    right_ratio = right / expected_right.clip(min=1e-9)
    of_errors = xlogy(errors, error_ratio)
    of_right = xlogy(right, right_ratio)
    return np.asarray(of_errors + of_right)


def _test(inside: np.ndarray, labels: np.ndarray, wrong: np.ndarray) -> tuple[float, float]:
    """Test a slice against errors that fall at random within each class.

    Returns:
        The exact chance of so many errors inside, and the error rate that the images outside
        would lead one to expect there.
    """
    chances = np.ones(1)  # of 0, 1, 2, ... errors inside
    expected_errors = 0.0
    for label in np.unique(labels[inside]):
        in_class = labels == label
        size = int((inside & in_class).sum())
        counts = np.arange(size + 1)
        class_size = in_class.sum()
        class_errors = wrong[in_class].sum()
        class_chances = hypergeom.pmf(counts, class_size, class_errors, size)
        chances = np.convolve(chances, class_chances)

        outside = in_class & ~inside
        peers = outside if outside.any() else in_class
        expected_errors += size * wrong[peers].mean()

    errors = int(wrong[inside].sum())
    tail = float(chances[errors:].sum())
    p_value = min(tail, 1.0)
    images = max(int(inside.sum()), 1)
    return p_value, expected_errors / images
