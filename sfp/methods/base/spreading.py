"""Spread a few answers about an attribute over all images, and check the result."""

from dataclasses import dataclass, replace

import numpy as np

from sfp.methods.base.mixture import Mixture, fit_mixture, shares_of
from sfp.methods.base.proofreading import proofread
from sfp.methods.base.questions import standardised, weak_margins

AXES = 48  # the principal axes of the features on which answers are spread
MOST_ROWS = 10_000  # that are learnt from; a larger dataset is sampled
FOLDS = 4  # of the answers, so that each is judged by a model that was not given it
PROOFREADINGS = 2
# In standard errors above chance: where a finding starts to count, and where it counts in full.
DOUBTFUL = 1
CONVINCING = 3
PLAIN_TO_SEE = (0.9, 0.95)  # the agreement over which the guesses take over the groups' shares


@dataclass(frozen=True)
class Answers:
    """What a person said of some images.

    Attributes:
        rows: The images.
        values: The attribute's value in each, as a number.
        at_random: Whether each image was drawn at random within its class.
    """

    rows: np.ndarray
    values: np.ndarray
    at_random: np.ndarray

    def where(self, chosen: np.ndarray) -> "Answers":
        """Return the answers that a mask picks."""
        return Answers(
            rows=self.rows[chosen],
            values=self.values[chosen],
            at_random=self.at_random[chosen],
        )


@dataclass(frozen=True)
class Check:
    """Whether spread answers can be relied on. Each figure is from 0 to 1.

    Attributes:
        agreement: How often a guess matched an answer that it was not given. The answers that
            are usual in their class count for one half, and the rest for the other, so that
            guessing by the class alone scores 0.5.
        reliability: How surely the agreement is above that.
        link: How surely the answers differ between classes. If they do not, the attribute is no
            shortcut, and adjusting for it would only add noise.
    """

    agreement: float
    reliability: float
    link: float

    @property
    def trust(self) -> float:
        """The share of the adjustment for the attribute that is made."""
        return self.reliability * self.link


@dataclass(frozen=True)
class Spreading:
    """A guess at every image's attribute, and what training should do about it.

    Attributes:
        probabilities: Images x values, given each image's features and label.
        adjustments: Values x classes: log p(class | value), which fades to log p(class) as
            trust falls. At a trust of 0, they so only even out the classes.
        check: How the guesses fared on answers that they were not given.
    """

    probabilities: np.ndarray
    adjustments: np.ndarray
    check: Check

    @property
    def offsets(self) -> np.ndarray:
        """Images x classes: what to add to the logits, in training alone."""
        return np.asarray(self.probabilities @ self.adjustments)

    @property
    def agreement(self) -> float:
        """See `Check`."""
        return self.check.agreement

    @property
    def trust(self) -> float:
        """See `Check`."""
        return self.check.trust


def exact_adjustments(
    labels: np.ndarray, probabilities: np.ndarray, class_count: int
) -> np.ndarray:
    """Return values x classes: log p(class | value). Each group gains one imagined image."""
    classes = np.eye(class_count)[labels]
    counts = probabilities.T @ classes + 1
    return np.asarray(np.log(shares_of(counts)))


def spread_answers(
    features: np.ndarray,
    labels: np.ndarray,
    answers: Answers,
    value_count: int,
    fitted: np.ndarray | None = None,
    seed: int = 0,
    class_count: int | None = None,
) -> Spreading:
    """Guess every image's attribute from a few answers.

    Args:
        features: Images x features.
        labels: Each image's class, as a number.
        answers: The known values. Those outside `fitted` are not read.
        value_count: How many values the attribute has.
        fitted: The rows that may be learnt from, by default all. The others only get guesses.
        seed: Of the folds in which the answers are checked.
        class_count: How many classes there are, if the last of them may have no image.
    """
    if fitted is None:
        fitted = np.arange(len(labels))
    may_be_read = np.isin(answers.rows, fitted)
    answers = answers.where(may_be_read)
    class_count = class_count or labels.max() + 1
    one_value_for_all = np.ones((len(fitted), 1))
    by_class = exact_adjustments(labels[fitted], one_value_for_all, class_count)

    if len(np.unique(answers.values)) < 2:  # nothing can be told apart
        shape = (len(labels), value_count)
        probabilities = np.full(shape, 1 / value_count)
        adjustments = by_class.repeat(value_count, axis=0)
        check = Check(agreement=0.5, reliability=0, link=0)
        return Spreading(probabilities, adjustments, check)

    probabilities, check = _guess(features, labels, answers, value_count, fitted, seed)
    by_value = exact_adjustments(
        labels=labels[fitted],
        probabilities=probabilities[fitted],
        class_count=class_count,
    )
    trust = check.trust
    adjustments = trust * by_value + (1 - trust) * by_class
    return Spreading(probabilities, adjustments, check)


def _guess(
    features: np.ndarray,
    labels: np.ndarray,
    answers: Answers,
    value_count: int,
    fitted: np.ndarray,
    seed: int,
) -> tuple[np.ndarray, Check]:
    """Return each image's probability of each value, and the check of the answers as given."""
    rng = np.random.RandomState(seed)
    order = rng.permutation(len(answers.rows))
    answers = answers.where(order)
    unanswered = np.setdiff1d(fitted, answers.rows)
    others = rng.permutation(unanswered)[:MOST_ROWS]
    # The answered images come first, so in the sample they are numbered from 0.
    rows = np.concatenate([answers.rows, others])
    scaled = standardised(features, rows)
    points = _on_principal_axes(scaled, rows, seed)
    sample = _Sample(
        points=points[rows],
        labels=labels[rows],
        margins=weak_margins(scaled[rows], labels[rows]),
        class_count=labels.max() + 1,
        answers=replace(answers, rows=np.arange(len(answers.rows))),
    )

    beliefs = np.eye(value_count)[answers.values]
    evidence = sample.held_out_evidence(beliefs)
    check = sample.check(evidence)
    for reading in range(PROOFREADINGS):
        if reading > 0:
            evidence = sample.held_out_evidence(beliefs)
        beliefs = sample.proofread(evidence, beliefs)

    mixture = sample.final_mixture(beliefs, check.agreement)
    probabilities = mixture.probabilities(points, labels)
    probabilities[answers.rows] = beliefs
    return probabilities, check


def _on_principal_axes(features: np.ndarray, fitted: np.ndarray, seed: int) -> np.ndarray:
    """Project centred features onto the strongest axes of the `fitted` rows."""
    from sklearn.utils.extmath import randomized_svd  # quick, however wide the features are

    _, _, axes = randomized_svd(features[fitted], AXES, random_state=seed)
    return np.asarray(features @ axes.T, float)


@dataclass(frozen=True)
class _Sample:
    """The images that are learnt from. `beliefs` are answers x values, and sum to 1."""

    points: np.ndarray
    labels: np.ndarray
    margins: np.ndarray  # of a weak head, which is sure of the images that follow the shortcut
    class_count: int
    answers: Answers

    @property
    def answered_labels(self) -> np.ndarray:
        """The class of each answer's image."""
        return np.asarray(self.labels[self.answers.rows])

    def random_counts(self, beliefs: np.ndarray) -> np.ndarray:
        """Count classes x values among the random answers, which alone say what is common."""
        at_random = self.answers.at_random
        labels = self.answered_labels[at_random]
        classes = np.eye(self.class_count)[labels]
        return np.asarray(classes.T @ beliefs[at_random])

    def shares(self, beliefs: np.ndarray) -> np.ndarray:
        """Estimate how common each value is in each class. No share is ever 0."""
        imagined = 0.5 / (beliefs.shape[1] - 1)
        return shares_of(self.random_counts(beliefs) + imagined)

    def held_out_evidence(self, beliefs: np.ndarray) -> np.ndarray:
        """Score each answer's image by a model that was not given that answer."""
        rows = self.answers.rows
        shares = self.shares(beliefs)
        folds = np.arange(len(rows)) % FOLDS
        evidence = np.zeros_like(beliefs)
        for fold in np.unique(folds):
            given = folds != fold
            mixture = fit_mixture(
                self.points,
                self.labels,
                rows=rows[given],
                known=beliefs[given],
                shares=shares,
            )
            is_held = ~given
            held = rows[is_held]
            evidence[is_held] = mixture.evidence(self.points[held], self.labels[held])
        return evidence

    def proofread(self, evidence: np.ndarray, beliefs: np.ndarray) -> np.ndarray:
        """Return new beliefs, from the answers, their held-out evidence and the weak head."""
        labels = self.answered_labels
        centred_margins = self.margins - self.margins.mean()
        sureness = centred_margins / (self.margins.std() + 1e-9)
        even_share = 1 / beliefs.shape[1]
        usualness = self.shares(beliefs) - even_share
        # An image that the weak head is sure of probably has its class's usual value.
        answered_sureness = sureness[self.answers.rows, None]
        follows_the_shortcut = answered_sureness * usualness[labels]
        clues = np.stack([evidence, follows_the_shortcut], axis=2)
        return proofread(
            clues,
            labels=labels,
            values=self.answers.values,
            class_count=self.class_count,
        )

    def final_mixture(self, beliefs: np.ndarray, agreement: float) -> Mixture:
        """Fit to all the answers.

        A few random answers can miss a group by luck. So where the guesses are nearly always
        right, the shares are counted among the guesses instead.
        """
        rows = self.answers.rows
        shares = self.shares(beliefs)
        mixture = fit_mixture(self.points, self.labels, rows, beliefs, shares)
        plainness = np.interp(agreement, PLAIN_TO_SEE, [0, 1])
        if not plainness:
            return mixture
        seen = mixture.shares_seen(self.points, self.labels)
        shares = plainness * seen + (1 - plainness) * shares
        return fit_mixture(self.points, self.labels, rows, beliefs, shares)

    def check(self, evidence: np.ndarray) -> Check:
        """Compare held-out evidence with the answers as they were given."""
        values = self.answers.values
        value_count = evidence.shape[1]
        given = np.eye(value_count)[values]
        counts = self.random_counts(given)
        link = _conviction(_dependence(counts))

        usual_values = self.shares(given).argmax(1)
        is_usual = values == usual_values[self.answered_labels]
        is_matched = evidence.argmax(1) == values
        among_usual = is_matched[is_usual]
        among_rest = is_matched[~is_usual]
        if not len(among_usual) or not len(among_rest):
            # The attribute cannot be told from the class.
            return Check(agreement=0.5, reliability=0, link=link)

        agreement = float((among_usual.mean() + among_rest.mean()) / 2)
        inverse_sizes = 1 / len(among_usual) + 1 / len(among_rest)
        error_by_chance = np.sqrt(inverse_sizes) / 4
        reliability = _conviction((agreement - 0.5) / error_by_chance)
        return Check(agreement, reliability, link)


def _dependence(counts: np.ndarray) -> float:
    """Return Pearson's chi-squared for a table, in standard errors above its mean by chance."""
    used_rows = counts.any(1)
    used_columns = counts.any(0)
    counts = counts[used_rows][:, used_columns]
    if min(counts.shape) < 2:
        return 0
    row_totals = counts.sum(1)
    column_totals = counts.sum(0)
    expected = np.outer(row_totals, column_totals) / counts.sum()
    terms = np.square(counts - expected) / expected
    statistic = terms.sum()
    freedom = (len(row_totals) - 1) * (len(column_totals) - 1)
    standard_error = np.sqrt(2 * freedom)
    return float((statistic - freedom) / standard_error)


def _conviction(standard_errors: float) -> float:
    """Rise evenly from 0 for a doubtful finding to 1 for a convincing one."""
    return float(np.interp(standard_errors, [DOUBTFUL, CONVINCING], [0, 1]))
