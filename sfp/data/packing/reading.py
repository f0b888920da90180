"""What reading a source starts from, and what it gives."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sfp.store.datasets import UNKNOWN

NAMED = ("label", "env", "attribute")  # the roles whose cells become numbers in a dataset
OTHER = "other:"  # comes before the name of a source's column that has no role


class Labelled(NamedTuple):
    """The user's images, and the options that say how to read them."""

    path: Path
    columns: Mapping[str, str] = {}  # the column that is named for each role
    root: Path | None = None
    split_map: Mapping[str, str] = {}
    label_pattern: str | None = None  # takes labels and the like from file names
    skip_bad: bool = False
    workers: int = 1
    ignored_columns: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()  # globs


@dataclass
class Reading:
    """A source's images, and what was understood on the way.

    `images` has a row for each image, with these columns:

        file      the `File` to read
        written   its path as the source has it
        path      that path in a plain form, by which the rows are sorted
        place     how a message points at the image, such as "line 7"
        label     text, as are any of `split`, `env`, `attribute` and `subject`
        other:X   the cell of each column X that has no role
    """

    images: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: list[str] = field(default_factory=list)  # these are printed once
    caveats: list[str] = field(default_factory=list)  # these travel with every figure
    tables: list[Path] = field(default_factory=list)  # those of a folder that gave the labels


def loosely(name: str) -> str:
    """Return a form that is equal for names that are probably one: Cat and cat., or 1 and 1.0."""
    plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    single_spaced = " ".join(plain.split())
    return re.sub(r"^(\d+)[.,]0+$", r"\1", single_spaced)


def naturally(name: str) -> tuple[str, str]:
    """Return a key that sorts 2 before 10."""
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
    return padded, name


def numbered_names(images: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """Return each image's label, env and attribute as numbers, and the names of those numbers."""
    numbers = pd.DataFrame(index=images.index)
    names = {}
    for role in images.filter(NAMED):
        distinct = set(images[role]) - {""}
        found = sorted(distinct, key=naturally)
        if not found:
            continue
        number_of = {name: number for number, name in enumerate(found)}
        number_of[""] = UNKNOWN
        numbers[role] = images[role].map(number_of)
        names[role] = found
    return numbers, names
