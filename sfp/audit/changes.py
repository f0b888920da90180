"""How accuracy changes from one model to another on the same images, with intervals."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sfp.audit.pages import SHOWN
from sfp.deploy.scores import breakdown, name_of

LEVEL = 0.04  # the chance of any false finding, over all looks
MOST_WORSE = 10  # looks in a summary
MOST_BETTER = 3

Verdict = Literal["better", "worse", "mixed", "undecided"]
VERDICTS: dict[Verdict, str] = {
    "better": "The new model is better, and nowhere clearly worse.",
    "worse": "The new model is worse, and nowhere clearly better.",
    "mixed": "The new model is worse in some places, and better in others.",
    "undecided": "These images cannot tell the two models apart.",
}


class Subset(NamedTuple):
    """A set of images that no column of the source names."""

    kind: str
    name: str
    members: np.ndarray  # whether each image belongs


@dataclass(frozen=True)
class Look:
    """The change on one set of images. Accuracies are in percent.

    Attributes:
        kind: overall, split, class, group, slice, or outside (one model's slices).
        name: Words for the set.
        images: Its size.
        old: The old model's accuracy.
        new: The new model's.
        difference: The new less the old.
        ci_low: The lower end of the difference's interval, which allows for the other looks.
        ci_high: Its upper end.
        finding: "worse" or "better" if the interval excludes 0, and otherwise empty.
        broken: How many images were right, and are now wrong.
        mended: How many were wrong, and are now right.
        now_wrong: The rows of a few broken images, to show.
        now_right: The rows of a few mended ones.
    """

    kind: str
    name: str
    images: int
    old: float
    new: float
    difference: float
    ci_low: float
    ci_high: float
    finding: str
    broken: int
    mended: int
    now_wrong: list[int]
    now_right: list[int]

    def text(self) -> str:
        """Put it in words."""
        finding = self.finding.title() or "Undecided"
        accuracies = f"{self.old:.1f}% to {self.new:.1f}%"
        interval = f"{self.ci_low:+.1f} to {self.ci_high:+.1f}"
        change = f"a change of {self.difference:+.1f} ({interval})"
        scores = f"{accuracies} of {self.images:,}, {change}"
        counts = f"{self.broken:,} broken, {self.mended:,} mended"
        return f"{finding} on {self.name}: {scores}; {counts}."


@dataclass(frozen=True)
class Changes:
    """The change on all images, and on each part of them, the largest fall first."""

    overall: Look
    looks: list[Look]

    @property
    def verdict(self) -> Verdict:
        """Whether any look is clearly worse, and whether any is clearly better."""
        findings = {look.finding for look in [self.overall, *self.looks]}
        if {"worse", "better"} <= findings:
            return "mixed"
        if "worse" in findings:
            return "worse"
        return "better" if "better" in findings else "undecided"

    def found(self, finding: str) -> list[Look]:
        """Return the parts whose finding is "worse", "better" or, if it is undecided, ""."""
        return [look for look in self.looks if look.finding == finding]

    def unsettled(self, tolerance: float) -> list[Look]:
        """Return the undecided looks in which images broke, and a fall this large is possible."""
        undecided = [look for look in [self.overall, *self.looks] if not look.finding]
        return [look for look in undecided if look.broken and look.ci_low < -tolerance]

    def summary(self) -> list[str]:
        """Give the verdict, and then whatever got worse before whatever got better."""
        worse = self.found("worse")[:MOST_WORSE]
        better = self.found("better")[-MOST_BETTER:]
        looks = [*worse, self.overall, *better]
        return [VERDICTS[self.verdict], *(look.text() for look in looks)]


def measure_changes(images: pd.DataFrame, subsets: Iterable[Subset] = ()) -> Changes:
    """Look at all images, at each split, class and group, and at any other subsets.

    Args:
        images: A row for each, with its `label`, its `unit`, any other roles, and whether the
            `old` and the `new` model got it right.
        subsets: Slices, and the images outside them.
    """
    parts = [("overall", "all images", images)]
    breakdowns = breakdown(images, lambda part: {"part": part})
    for kind, rows in breakdowns.items():
        for row in rows:
            parts.append((kind, name_of(row), row["part"]))
    for subset in subsets:
        parts.append((subset.kind, subset.name, images[subset.members]))

    level = LEVEL / len(parts)  # Bonferroni's
    looks = []
    for kind, name, part in parts:
        looks.append(_look(kind, name, part, level))
    overall, *others = looks
    others.sort(key=lambda look: look.difference)
    return Changes(overall, others)


def _look(kind: str, name: str, images: pd.DataFrame, level: float) -> Look:
    """Measure the change on one set of images, where -1 is a broken image and +1 a mended one."""
    old_right = images["old"].astype(int)
    new_right = images["new"].astype(int)
    changes = new_right - old_right
    low, high = _paired_interval(changes, images["unit"], level)
    finding = ""
    if high < 0:
        finding = "worse"
    elif low > 0:
        finding = "better"

    def examples(change: int) -> list[int]:
        changed = images[changes == change].drop_duplicates("unit")
        shuffled = changed.sample(frac=1, random_state=0)
        return list(shuffled.index[:SHOWN])

    return Look(
        kind=kind,
        name=name,
        images=len(images),
        old=100 * float(images["old"].mean()),
        new=100 * float(images["new"].mean()),
        difference=100 * float(changes.mean()),
        ci_low=low,
        ci_high=high,
        finding=finding,
        broken=int((changes < 0).sum()),
        mended=int((changes > 0).sum()),
        now_wrong=examples(-1),
        now_right=examples(+1),
    )


def _paired_interval(changes: pd.Series, units: pd.Series, level: float) -> tuple[float, float]:
    """Return Bonett and Price's (2012) interval for paired proportions, in points.

    It imagines one more change each way. A unit's images are summed, so that they count once.
    """
    by_unit = changes.groupby(units)
    mean_size = by_unit.size().mean()
    real_totals = by_unit.sum() / mean_size
    real_sizes = by_unit.size() / mean_size
    totals = np.append(real_totals, [-1, +1])
    sizes = np.append(real_sizes, [1, 1])

    centre = totals.sum() / len(totals)
    residuals = totals - centre * sizes
    standard_error = np.linalg.norm(residuals) / len(totals)
    margin = -ndtri(level / 2) * standard_error
    # The imagined changes pull the centre towards 0, which could leave the measured change outside.
    measured = changes.mean()
    low = np.clip(centre - margin, -1, measured)
    high = np.clip(centre + margin, measured, 1)
    return 100 * float(low), 100 * float(high)
