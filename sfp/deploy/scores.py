"""The accuracy of a model's answers: overall, and by split, class and group.

`images` is a table with a row for each image, as `answers.answered` returns it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sfp.data.packing.reading import naturally
from sfp.report.stats import wilson
from sfp.report.tables.formats import to_csv
from sfp.report.units import joined

Row = dict[str, Any]  # of a breakdown, as it goes into JSON: a part's names, and its score
Scorer = Callable[[pd.DataFrame], Row]  # of the images of one part
SPLIT_ORDER = {"train": 0, "val": 1, "test": 2}
NAME_COLUMNS = ("split", "label", "attribute", "env")  # that name a row of a breakdown
NEAR_CHANCE = 0.15  # of the way from chance to a perfect score


def contents_of(listed: pd.DataFrame) -> list[str]:
    """Return a text for each of a source's images, which is equal for copies of one file."""
    return [file.digest() or str(file) for file in listed["file"]]


def with_units(images: pd.DataFrame, contents: Sequence[object] | np.ndarray) -> pd.DataFrame:
    """Number each image's `content`, which copies share, and its independent `unit`.

    A unit joins an image's copies and the other images of its subject.
    """
    subjects = []
    if "subject" in images:
        subjects.append(images["subject"])
    return images.assign(
        content=joined(contents),
        unit=joined(contents, *subjects),
    )


def accuracy(images: pd.DataFrame) -> Row:
    """Return the accuracy in percent, with an interval in which a unit's images count once."""
    share = float(images["correct"].mean())
    unit_counts = images["unit"].value_counts()
    sizes = unit_counts.to_numpy()
    sum_of_squares = np.square(sizes).sum()
    effective_count = sizes.sum() ** 2 / sum_of_squares  # Kish's
    low, high = wilson(share * effective_count, effective_count)
    return {
        "images": len(images),
        "accuracy": 100 * share,
        "ci_low": float(low),
        "ci_high": float(high),
    }


def group_column(images: pd.DataFrame) -> str | None:
    """Name the column that makes a group together with the class: the attribute, or the domain."""
    for name in ("attribute", "env"):
        if name in images and images[name].any():
            return name
    return None


def breakdown(images: pd.DataFrame, score: Scorer = accuracy) -> dict[str, list[Row]]:
    """Score each split, class and group. Splits are never pooled into a class or a group."""
    has_splits = "split" in images and images["split"].nunique() > 1
    split = ["split"] if has_splits else []
    columns = {"split": split, "class": [*split, "label"]}
    second = group_column(images)
    if second:
        columns["group"] = [*split, "label", second]
    parts = {}
    for title, by in columns.items():
        if by:
            parts[title] = _scored_parts(images, by, score)
    return parts


def _scored_parts(images: pd.DataFrame, by: list[str], score: Scorer) -> list[Row]:
    """Score each combination of the columns `by`, in the order of splits and then of labels."""
    rows = []
    for names, part in images.groupby(by):
        if all(names):  # an image whose attribute is blank is in no group
            named = dict(zip(by, names, strict=True))
            rows.append(named | score(part))
    rows.sort(key=lambda row: naturally(row.get("label", "")))
    rows.sort(key=_place_of_split)
    return rows


def _place_of_split(row: Row) -> int:
    split = row.get("split", "")
    return SPLIT_ORDER.get(split, 0)


def is_near_chance(images: pd.DataFrame) -> bool:
    """Whether the mean accuracy over the classes is little better than guessing, or worse."""
    by_class = images.groupby("label")["correct"].mean()
    chance = 1 / len(by_class)
    near_chance = chance + NEAR_CHANCE * (1 - chance)
    if len(by_class) == 1:
        return False
    return bool(by_class.mean() <= near_chance)


def name_of(row: Mapping[str, Any]) -> str:
    """Name a row of a breakdown, as in "test, cat, outdoors"."""
    names = [row[key] for key in NAME_COLUMNS if key in row]
    return ", ".join(names)


def score_text(row: Mapping[str, Any]) -> str:
    """Word an accuracy with its interval, as in "80.0% (74.5 to 84.6)"."""
    return "{accuracy:.1f}% ({ci_low:.1f} to {ci_high:.1f})".format_map(row)


def as_csv(images: pd.DataFrame) -> str:
    """Write a line for each image, without the columns that serve only for counting."""
    return to_csv(images.drop(columns=["content", "unit"]))
