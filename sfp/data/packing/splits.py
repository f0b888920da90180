"""The user's own split in our three names, or a new one."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, listing
from sfp.data.builders.bias import random_state, stratified_split
from sfp.data.packing.reading import Reading

HELD_OUT = 0.15  # each of validation and test, where the source names none
WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
FILLERS = {"set", "data", "dataset", "images", "imgs", "img", "split", "seg", "dir"}
NUMBERS = {"0": "train", "1": "val", "2": "test"}
SKIP = "skip"


@cache
def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-z])(?=(?:data)?set$)(?<!data)", " ", name)
    return re.findall(r"[a-z]+", spaced.lower())


def split_in(name: str) -> str | None:
    """The split that a name mentions: training_set, PublicTest, id_val."""
    found = {WORDS[word] for word in _words(name) if word in WORDS}
    return found.pop() if len(found) == 1 else None


def are_splits(names: Iterable[str]) -> bool:
    """Whether these include a split for training and another."""
    found = set(map(split_in, names)) - {None}
    return len(found) > 1 and "train" in found


def is_plain(name: str) -> bool:
    return bool(split_in(name)) and set(_words(name)) <= {*WORDS, *FILLERS}


def rename_splits(reading: Reading, given: Mapping[str, str]) -> None:
    """An extra split beside the plain one, such as id_val beside val, is left out."""
    images, counts = reading.images, Counter[str](list(reading.images.get("split", ())))
    if strange := [name for name in given if name not in counts]:
        found = ", ".join(counts) or "none"
        raise UserError(f"--split-map names '{strange[0]}', but the source's splits are: {found}.")
    plain = {split_in(name) for name in counts if is_plain(name)}
    numbered = set(counts) == set(NUMBERS)
    names: dict[str, str | None] = {"": ""}
    for name in filter(None, counts):
        extra = not is_plain(name) and split_in(name) in plain
        own = NUMBERS[name] if numbered else SKIP if extra else split_in(name)
        names[name] = given.get(name, own)
        if names[name] == SKIP:
            note = f"left out the {counts[name]:,} images of the split '{name}'"
            advice = f"; to keep them, add {name}={split_in(name)} under --split-map"
            reading.notes.append(note if name in given else note + advice)
        elif names[name] not in (None, name.lower()):
            reading.notes.append(f"the split '{name}' is {names[name]}")
    if unclear := [name for name, split in names.items() if split is None]:
        first = images.groupby("split")["place"].first()
        places = [f"{first[name]}: split '{name}' is not train, val or test" for name in unclear]
        how = "Add them to" if given else "Correct them, or say what each is with"
        raise UserError(
            f"some splits are unclear (numbers are read only when 0, 1 and 2 all occur). {how} "
            f"--split-map, as NAME=train, NAME=val, NAME=test or NAME=skip:{listing(places)}"
        )
    reading.images = images.assign(split=images["split"].map(names)).query("split != @SKIP")


def complete_split(table: pd.DataFrame, strata: Any, seed: int, reading: Reading) -> np.ndarray:
    """Hold out what the source does not, keeping each subject's images together."""
    rng = random_state(seed)
    subjects = table["subject"].to_numpy() if "subject" in table else np.arange(len(table))

    def held_out(rows: np.ndarray, test: float) -> np.ndarray:
        codes, _ = pd.factorize(subjects[rows])
        firsts = np.unique(codes, return_index=True)[1]
        return np.asarray(stratified_split(strata[rows][firsts], HELD_OUT, test, rng)[codes])

    if "split" not in table:
        reading.notes.append(f"no split is given, so {HELD_OUT:.0%} each are held out at random")
        return held_out(np.arange(len(table)), HELD_OUT)
    split = table["split"].to_numpy(dtype=object, copy=True)
    if "val" not in split and "train" in split:
        reading.notes.append(f"no validation rows, so {HELD_OUT:.0%} of training is held out")
        train = np.flatnonzero(split == "train")
        split[train] = held_out(train, 0)
    if shared := int((pd.Series(split).groupby(subjects).nunique() > 1).sum()):
        reading.caveats.append(f"{shared:,} subjects are in two splits, which flatters accuracy")
    return np.asarray(split)


def split_level(folders: list[list[str]]) -> int | None:
    """The depth at which folders name splits. One called train among classes is a class."""
    for level in (0, 1):
        names = {path[level] for path in folders if len(path) > level}
        above_classes = any(len(path) > level + 1 for path in folders)
        if are_splits(names) or (names and above_classes and all(map(is_plain, names))):
            return level
    return None
