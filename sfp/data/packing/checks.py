"""Checks of a reading, whatever its source: what cannot be meant, and what seldom is."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from sfp.core.errors import UserError, first_few, listing
from sfp.data.packing import ROLES
from sfp.data.packing.reading import NAMED, Reading, loosely
from sfp.data.packing.splits import are_splits, is_plain

WORDS_FOR_UNKNOWN = {"unknown", "?"}
WORDS_FOR_MISSING = {"na", "n/a", "nan", "null", "none", "#n/a", "-", "-1"}
# Past either count of distinct values, a column of numbers is taken for a measurement.
MOST_NUMBERS = 20
MOST_FRACTIONS = 5


def check_reading(source: Path, reading: Reading) -> None:
    """Refuse what is empty, repeated or ambiguous, and add a caveat for each doubtful name."""
    images = reading.images
    if images.empty:
        raise UserError(f"{source} has no image in any split that is kept.")
    if "attribute" in images:
        _blank_unknown_attributes(reading)
    _check_labels_exist(source, images)

    problems = [
        *_empty_cells(images),
        *_repeated_files(images),
        *_two_spellings(images),
    ]
    if problems:
        raise UserError(f"{source} cannot be read until these are fixed:{listing(problems)}")

    for role in images.filter(NAMED):
        names = [name for name in images[role].unique() if name]
        reading.caveats += _doubts_about_numbers(role, names)
        reading.caveats += _doubts_about_words(role, names)


def _blank_unknown_attributes(reading: Reading) -> None:
    """Blank the attributes that mean "unknown". NA can be real, unless all of training has it."""
    images = reading.images
    written = images["attribute"].str.casefold()
    words = set(WORDS_FOR_UNKNOWN)
    if "split" in images:
        is_training = images["split"] == "train"
        in_training = set(written[is_training])
        if len(in_training) == 1:
            words |= in_training & WORDS_FOR_MISSING
    images.loc[written.isin(words), "attribute"] = ""

    unknown_count = (images["attribute"] == "").sum()
    if unknown_count:
        reading.notes.append(f"the attribute of {unknown_count:,} images is unknown")


def _check_labels_exist(source: Path, images: pd.DataFrame) -> None:
    """Refuse labels that are really the split, and a split whose labels were withheld."""
    labels = sorted(set(images["label"]))
    if are_splits(labels) and all(map(is_plain, labels)):
        raise UserError(
            f"{source}: the labels {first_few(labels)} name splits, not classes. Name another "
            "column with --label-column, under a header if the list has none."
        )
    if labels == [""]:
        raise UserError(f"{source}: every label is empty. Name another column with --label-column.")
    if "split" not in images:
        return
    for split, part in images.groupby("split"):
        if split and not any(part["label"]):
            raise UserError(
                f"{source}: no image of the split '{split}' has a label. Leave it out, as in "
                f"--split-map {split}=skip"
            )


def _empty_cells(images: pd.DataFrame) -> Iterator[str]:
    for role in images.filter(ROLES):
        if role == "attribute":  # which may be unknown
            continue
        is_empty = images[role] == ""
        for place in images["place"][is_empty]:
            yield f"{place}: the {role} is empty"


def _repeated_files(images: pd.DataFrame) -> Iterator[str]:
    whole_paths = images["file"].map(lambda file: os.path.abspath(str(file)))
    has_path = images["path"] != ""
    is_repeated = whole_paths.duplicated(keep=False) & has_path
    repeated = images[is_repeated]
    for _, same in repeated.groupby(whole_paths[is_repeated]):
        splits = set(same.get("split", ()))
        how = "in two splits" if len(splits) > 1 else "twice"
        places = " and ".join(same["place"].iloc[:2])
        path = same["path"].iloc[0]
        yield f"{places}: {path} is listed {how}"


def _two_spellings(images: pd.DataFrame) -> Iterator[str]:
    """Yield a problem for each name that is spelt in several ways, such as Cat and cat."""
    for role in images.filter(NAMED):
        first_uses = images.drop_duplicates(role)
        spellings = defaultdict(list)
        for name, place in zip(first_uses[role], first_uses["place"], strict=True):
            spellings[loosely(name)].append(f"'{name}' ({place})")
        for same in spellings.values():
            if len(same) > 1:
                found = " and ".join(same)
                yield f"is the {role} {found} the same? Spell it one way, or rename one"


def _doubts_about_numbers(role: str, names: list[str]) -> Iterator[str]:
    """Yield a caveat for one number in two spellings, and for a column of measurements."""
    numbers = [name for name in names if re.fullmatch(r"[+-]?\d+([.,]\d+)?", name)]
    spellings = defaultdict(list)
    for name in numbers:
        number = float(name.replace(",", "."))
        spellings[number].append(name)
    for same in spellings.values():
        if len(same) > 1:
            yield f"The {role}s {' and '.join(same)} are kept apart, though one number"

    fractions = [value for value in spellings if not value.is_integer()]
    has_many_groups = role != "label" and len(numbers) > MOST_NUMBERS
    has_many_fractions = len(fractions) > MOST_FRACTIONS
    if numbers == names and (has_many_groups or has_many_fractions):
        yield f"The {role} looks continuous, and makes {len(names)} groups. Bin it"


def _doubts_about_words(role: str, names: list[str]) -> Iterator[str]:
    """Yield a caveat for a name that may mean missing, and for cells that hold several."""
    for name in names:
        is_one_of_two_signs = name == "-1" and len(names) <= 2  # as CelebA writes yes and no
        may_mean_missing = name.casefold() in WORDS_FOR_MISSING | WORDS_FOR_UNKNOWN
        if may_mean_missing and not is_one_of_two_signs:
            yield f"'{name}' counts as a {role} of its own, though it may mean missing"

    known = set(names)
    lists = [name for name in names if _holds_several(name, known)]
    if lists:
        yield f"Cells such as '{lists[0]}' seem to hold several {role}s, and count as one"


def _holds_several(name: str, known: set[str]) -> bool:
    parts = re.findall(r"[^|;,+ ]+", name)
    return len(parts) > 1 and ("|" in name or known.issuperset(parts))
