"""What reading a source gives: a row for each image, and what was understood on the way."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sfp.data.packing import ROLES
from sfp.store import datasets

NAMED = ("label", "env", "attribute")
OTHER = "other:"  # before the name of a column that has no role
UNKNOWN = {"unknown", "?"}
MISSING = {"na", "n/a", "nan", "null", "none", "#n/a", "-", "-1"}
MOST_NUMBERS = 20  # distinct values, past which a column of numbers is taken for a measurement


class Labelled(NamedTuple):
    """The user's images, and how to read them."""

    path: Path
    columns: Mapping[str, str] = {}  # by role
    root: Path | None = None
    split_map: Mapping[str, str] = {}
    label_pattern: str | None = None  # takes labels from file names
    skip_bad: bool = False
    workers: int = 1
    ignored_columns: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()


@dataclass
class Reading:
    """Of each image: its `file`, its path as `written`, the `place` by which a message points at
    it, and its cell in each of the source's columns.
    """

    images: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # these travel with every figure
    tables: list[Path] = field(default_factory=list)  # those of a folder that gave the labels


def problems_of(images: pd.DataFrame) -> list[str]:
    """What is empty, repeated or ambiguous."""
    problems, cells = [], images.set_index("place").filter(ROLES)
    for role in cells.columns.drop("attribute", errors="ignore"):
        problems += [f"{place}: the {role} is empty" for place in cells.index[cells[role] == ""]]
    files = pd.Series([os.path.abspath(str(file)) for file in images["file"]], cells.index)
    repeated = (files.duplicated(keep=False) & (cells["path"] != "")).to_numpy()
    for _, same in cells[repeated].groupby(files.to_numpy()[repeated]):
        how = "in two splits" if len(set(same.get("split", ()))) > 1 else "twice"
        problems.append(f"{' and '.join(same.index[:2])}: {same['path'].iloc[0]} is listed {how}")
    for role in cells.filter(NAMED):
        names = cells[role].drop_duplicates()
        for _, same in names.groupby(list(map(loosely, names))):
            found = " and ".join(f"'{name}' ({place})" for place, name in same.items())
            advice = f"is the {role} {found} the same? Spell it one way, or rename one"
            problems += [advice] * (len(same) > 1)
    return problems


def blank_unknown_attributes(reading: Reading) -> None:
    """NA can be a real attribute, unless every training image has it."""
    images, written = reading.images, reading.images["attribute"].str.casefold()
    training = set(written[images["split"] == "train"]) if "split" in images else set()
    words = UNKNOWN | (training if len(training) == 1 and training <= MISSING else set())
    images.loc[written.isin(words), "attribute"] = ""
    if count := (images["attribute"] == "").sum():
        reading.notes.append(f"the attribute of {count:,} images is unknown")


def doubts_about_names(images: pd.DataFrame) -> list[str]:
    """Names that can be meant, but seldom are."""
    doubts = []
    for role in images.filter(NAMED):
        names = [name for name in images[role].unique() if name]
        numbers = [name for name in names if re.fullmatch(r"[+-]?\d+([.,]\d+)?", name)]
        by_value = defaultdict(list)
        for name in numbers:
            by_value[float(name.replace(",", "."))].append(name)
        for same in (same for same in by_value.values() if len(same) > 1):
            doubts.append(f"The {role}s {' and '.join(same)} are kept apart, though one number")
        fractions = sum(not value.is_integer() for value in by_value)
        many = len(numbers) > MOST_NUMBERS and role != "label"
        if len(numbers) == len(names) and (many or fractions > 5):
            doubts.append(f"The {role} looks continuous, and makes {len(names)} groups. Bin it")
        for name in names:
            if name.casefold() in MISSING | UNKNOWN and (name != "-1" or len(names) > 2):
                doubts.append(f"'{name}' counts as a {role} of its own, though it may mean missing")
        for name in [name for name in names if _holds_several(name, names)][:1]:
            doubts.append(f"Cells such as '{name}' seem to hold several {role}s, and count as one")
    return doubts


def _holds_several(name: str, names: list[str]) -> bool:
    parts = [part.strip() for part in re.split(r"[|;,+ ]", name) if part.strip()]
    return len(parts) > 1 and ("|" in name or all(part in names for part in parts))


def loosely(name: str) -> str:
    """Equal for names that are probably one: Cat and cat., or 1 and 1.0."""
    words = unicodedata.normalize("NFKC", name).casefold().rstrip(".").split()
    return re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(words))


def naturally(name: str) -> tuple[str, str]:
    """Return a key that sorts 2 before 10."""
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
    return padded, name


def numbered_names(images: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """Return each image's label, env and attribute as numbers, and the names of those numbers."""
    numbers = pd.DataFrame(index=images.index)
    names = {}
    for role in images.filter(NAMED):
        found = sorted(set(images[role]) - {""}, key=naturally)
        if not found:
            continue
        number_of = {name: number for number, name in enumerate(found)}
        numbers[role] = images[role].map(number_of | {"": datasets.UNKNOWN})
        names[role] = found
    return numbers, names
