"""What the data and the selection do to weaken an experiment's figures. `collect` records it."""

import numpy as np
import pandas as pd

from sfp.core.errors import first_few
from sfp.store.datasets import Dataset

SPLIT_WORDS = {"train": "training", "val": "validation", "test": "test"}
SEEN_BEFORE = {"test": {"train", "val"}, "val": {"train"}}
FEW = 20  # validation images


def data_caveats(
    data: Dataset,
    identical: list[list[int]],
    selects: bool,
) -> list[str]:
    """Return the caveats of a dataset's splits.

    Args:
        data: The dataset, with any held-out domain as its test split.
        identical: The sets of rows with the same pixels.
        selects: Whether validation images choose a model. If not, their faults do not matter.
    """
    used = [split for split in SPLIT_WORDS if selects or split != "val"]
    return [
        *_absent_classes(data, used),
        *_copies(data, identical, used),
        *_unknown_attributes(data),
    ]


def _absent_classes(data: Dataset, splits: list[str]) -> list[str]:
    notes = []
    for split in splits:
        labels = data.column("label")
        present = set(labels[data.rows(split)])
        absent = []
        for label, name in enumerate(data.meta.classes):
            if label not in present:
                absent.append(name)
        if absent:
            note = f"No {SPLIT_WORDS[split]} image of {first_few(absent)}"
            if split == "val":
                note += ", so selection cannot judge it"
            notes.append(note)
    return notes


def _copies(data: Dataset, identical: list[list[int]], splits: list[str]) -> list[str]:
    """Count the images that have a copy in an earlier split, and the repeated test images."""
    split_of_row = data.index["split"].to_numpy()
    places = [list(split_of_row[rows]) for rows in identical]  # the splits of each set of copies
    leaks = []
    for split, earlier in SEEN_BEFORE.items():
        seen_before = [own for own in places if earlier.intersection(own)]
        leaked = sum(own.count(split) for own in seen_before)
        if leaked and split in splits:
            total = len(data.rows(split))
            leaks.append(f"{leaked:,} of the {total:,} {SPLIT_WORDS[split]} images")

    notes = []
    if leaks:
        notes.append("Copies of images seen before flatter accuracy: " + ", and ".join(leaks))
    test_copies = [own.count("test") for own in places if "test" in own]
    repeats = sum(count - 1 for count in test_copies)
    if repeats:
        notes.append(f"Repeated test images ({repeats:,}) count once in the intervals")
    return notes


def _unknown_attributes(data: Dataset) -> list[str]:
    if "attribute" not in data.index:
        return []
    notes = []
    has_attribute = data.has_attribute()[data.rows("test")]
    unknown = np.count_nonzero(~has_attribute)
    if unknown:
        notes.append(f"{unknown:,} test images have no attribute, and so no group or side")
    if not data.meta.aligned:
        notes.append("No ID or OOD side: nothing says which attribute goes with which class")
    return notes


def selection_caveats(runs: pd.DataFrame) -> list[str]:
    """Return the caveats of choices among steps or points that rest on few images, or on none."""
    was_searched = runs["settings"] != ""
    chose_a_step = runs["selection"] != "last"
    is_used = runs["chosen"] & (runs["status"] == "done")
    chosen = runs[is_used & (was_searched | chose_a_step)]
    notes = []

    blind = chosen[chosen["score"].isna()]
    if len(blind):
        methods = _methods_in(blind)
        notes.append(f"No validation score for {methods}: the last step and first point stand")

    has_few_images = chosen["selected_on"] < FEW
    thin = chosen[chosen["score"].notna() & has_few_images]
    if len(thin):
        methods = _methods_in(thin)
        fewest = thin["selected_on"].min()
        notes.append(f"Selection of {methods} rests on as few as {fewest:.0f} validation images")
    return notes


def _methods_in(runs: pd.DataFrame) -> str:
    """Name the first few of some runs' methods."""
    methods = list(runs["method"].unique())
    return first_few(methods)
