"""What a slice's images have in common, and which of them to show."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact, mannwhitneyu

from sfp.audit.appearance import TRAITS
from sfp.audit.examined import Examined
from sfp.audit.pages import SHOWN
from sfp.audit.slices import Slice
from sfp.deploy.scores import accuracy, score_text

MOST_TRAITS = 3
MOST_COLUMNS = 4
MOST_CATEGORIES = 12  # past which a column of numbers is a measurement
FIRST_FEW = 3  # of each confusion, that are shown before any more of a commoner one


@dataclass(frozen=True)
class Description:
    """A confirmed slice, as audit.json has it.

    Attributes:
        size: Its number of images, in both halves.
        tested: Its accuracy and interval in the tested half.
        expected_accuracy: That of its classes' other images there.
        p_value: The chance of so many errors, were it no slice.
        classes: Its number of images in each class, the commonest first.
        taken_for: The model's commonest wrong answers in it, with their counts.
        traits: How it looks beside its peers, in words.
        columns: The source's columns that mark it, in words.
        rows: The images to show: its typical mistakes (`wrong`), and the most similar that the
            model gets right, of the same class (`right`) and of the answered one (`taken_for`).
    """

    size: int
    tested: dict[str, Any]
    expected_accuracy: float
    p_value: float
    classes: dict[str, int]
    taken_for: dict[str, int]
    traits: list[str]
    columns: list[str]
    rows: dict[str, list[int]]

    def text(self) -> str:
        """Put it in a few sentences."""
        commonest, count = next(iter(self.classes.items()))
        if count == self.size:
            classes = f"of {commonest}"
        elif count > 0.7 * self.size:
            classes = f"mostly of {commonest}"
        else:
            classes = "of several classes"
        commonest_answer = next(iter(self.taken_for))
        sentences = [
            f"{self.size:,} images {classes}, most often taken for {commonest_answer}.",
            f"On the {self.tested['images']:,} of them that were held back to test the slice, "
            f"accuracy is {score_text(self.tested)}, against {self.expected_accuracy:.1f}% on "
            "the other held-back images of the same class.",
        ]
        if self.traits:
            sentences.append(f"They are {' and '.join(self.traits)}.")
        if self.columns:
            sentences.append(f"Columns that mark it: {'; '.join(self.columns)}.")
        return " ".join(sentences)


class _Mark(NamedTuple):
    """A way in which a slice stands out, with a strength from 0 to 1."""

    strength: float
    words: str


def describe_slice(examined: Examined, found: Slice) -> Description:
    """Compare a slice with its peers, which are the other images of its main classes."""
    images = examined.images
    members = found.members
    classes = images["label"][members].value_counts()
    is_main = classes >= 0.1 * classes.max()
    main_classes = classes.index[is_main]
    in_main_class = images["label"].isin(main_classes).to_numpy()
    peers = ~members & in_main_class

    traits = []
    columns = []
    if peers.any():
        traits = _traits(examined.views["surface"], members, peers)
        columns = _marking_columns(examined.columns, members, peers)
    if found.view == "layout":
        traits.append("alike in one part of the frame")

    is_mistake = members & ~images["correct"]
    wrong_answers = images["predicted"][is_mistake].value_counts()
    typical = _typical_mistakes(images, found)
    return Description(
        size=int(members.sum()),
        tested=accuracy(images[members & examined.tested]),
        expected_accuracy=100 * (1 - found.expected),
        p_value=found.p_value,
        classes=classes.to_dict(),
        taken_for=wrong_answers.head(3).to_dict(),
        traits=traits,
        columns=columns,
        rows={
            "wrong": typical,
            "right": _nearest_right(examined, typical, like="label"),
            "taken_for": _nearest_right(examined, typical, like="predicted"),
        },
    )


def _typical_mistakes(images: pd.DataFrame, found: Slice) -> list[int]:
    """Pick a few of each confusion, the commonest first, so that one cannot hide the others."""
    is_wrong = ~images["correct"].to_numpy()
    rows = np.flatnonzero(found.members & is_wrong)
    most_typical_first = np.argsort(-found.scores[rows], kind="stable")
    rows = rows[most_typical_first]
    confusions = images.iloc[rows].groupby(["label", "predicted"], sort=False)
    is_surplus = confusions.cumcount() >= FIRST_FEW
    sizes = confusions["correct"].transform("size")
    keys = (confusions.ngroup(), -sizes, is_surplus)
    order = np.lexsort(keys)  # by the last key first
    return list(rows[order[:SHOWN]].tolist())


def _nearest_right(examined: Examined, rows: list[int], like: str) -> list[int]:
    """For each of these images, pick the most similar that is right and in no slice.

    Its class is the one that the image has in the column `like`.
    """
    images = examined.images
    content = examined.views["content"]
    centred = content - content.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    directions = centred / (lengths + 1e-9)
    is_free = (examined.slice_numbers == 0) & images["correct"].to_numpy()
    chosen = []
    for row in rows:
        wanted_class = images[like][row]
        others = np.flatnonzero(is_free & (images["label"] == wanted_class))
        if len(others):
            similarities = directions[others] @ directions[row]
            nearest = int(others[similarities.argmax()])
            chosen.append(nearest)
            is_free[nearest] = False
    return chosen


def _traits(surface: np.ndarray, members: np.ndarray, peers: np.ndarray) -> list[str]:
    """Name the traits on which nine in ten pairs of a member and a peer agree."""
    marks = []
    for column, trait in enumerate(TRAITS):
        values = surface[:, column]
        lead = _lead(values[members], values[peers])
        if abs(lead) > 0.8:
            words = trait.more if lead > 0 else trait.less
            marks.append(_Mark(abs(lead), words))
    return _strongest(marks, MOST_TRAITS)


def _marking_columns(columns: pd.DataFrame, members: np.ndarray, peers: np.ndarray) -> list[str]:
    """Say in which of the source's columns a slice differs most from its peers."""
    marks = []
    for name, cells in columns.items():
        numbers = pd.to_numeric(cells, errors="coerce")
        has_many_values = cells.nunique() > MOST_CATEGORIES
        is_mostly_numbers = numbers.notna().mean() > 0.9
        if has_many_values and is_mostly_numbers:
            inside = numbers[members].dropna()
            outside = numbers[peers].dropna()
            mark = _measurement_mark(name, inside, outside)
        else:
            level = 1e-3 / len(columns.columns)
            mark = _category_mark(name, cells[members], cells[peers], level)
        if mark:
            marks.append(mark)
    return _strongest(marks, MOST_COLUMNS)


def _measurement_mark(name: str, inside: pd.Series, outside: pd.Series) -> _Mark | None:
    """Mark a column of numbers if three in four pairs of a member and a peer agree on it."""
    if inside.empty or outside.empty:
        return None
    lead = _lead(inside, outside)
    if abs(lead) <= 0.5:
        return None
    direction = "higher" if lead > 0 else "lower"
    median_inside = inside.median()
    median_outside = outside.median()
    medians = f"median {median_inside:g}, against {median_outside:g}"
    return _Mark(abs(lead), f"{name} is {direction} ({medians})")


def _category_mark(name: str, inside: pd.Series, outside: pd.Series, level: float) -> _Mark | None:
    """Mark a column if one of its values is far commoner inside, and not by chance."""
    shares_inside = inside.value_counts(normalize=True)
    shares_outside = outside.value_counts(normalize=True)
    excess = shares_inside.sub(shares_outside, fill_value=0)
    value = excess.idxmax()
    counts = [
        [(inside == value).sum(), (inside != value).sum()],
        [(outside == value).sum(), (outside != value).sum()],
    ]
    if excess[value] <= 0.3 or fisher_exact(counts).pvalue >= level:
        return None
    share_inside = shares_inside[value]
    share_outside = shares_outside.get(value, 0)
    shares = f"{share_inside:.0%}, against {share_outside:.0%}"
    shown_value = value or "blank"
    return _Mark(excess[value], f"{name} is {shown_value} in {shares}")


def _lead(one: np.ndarray | pd.Series, other: np.ndarray | pd.Series) -> float:
    """Return the share of pairs in which `one` is higher, less the share in which it is lower."""
    pairs = len(one) * len(other)
    share_above = mannwhitneyu(one, other).statistic / pairs
    return float(2 * share_above - 1)


def _strongest(marks: list[_Mark], count: int) -> list[str]:
    ranked = sorted(marks, key=lambda mark: mark.strength, reverse=True)
    return [mark.words for mark in ranked[:count]]
