"""What the data and the selection do to weaken an experiment's figures. `collect` records it."""

import numpy as np
import pandas as pd

from sfp.core.errors import first_few
from sfp.store.datasets import Dataset

SPLIT_WORDS = {"train": "training", "val": "validation", "test": "test"}
SEEN_BEFORE = {"test": {"train", "val"}, "val": {"train"}}
FEW = 20  # validation images


def data_caveats(data: Dataset, identical: list[list[int]], selects: bool) -> list[str]:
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
        present = set(data.column("label")[data.rows(split)])
        absent = [name for label, name in enumerate(data.meta.classes) if label not in present]
        if absent:
            effect = ", so selection cannot judge it" if split == "val" else ""
            notes.append(f"No {SPLIT_WORDS[split]} image of {first_few(absent)}{effect}")
    return notes


def _copies(data: Dataset, identical: list[list[int]], splits: list[str]) -> list[str]:
    split_of_row = data.index["split"].to_numpy()
    places = [list(split_of_row[rows]) for rows in identical]  # the splits of each set of copies
    notes = []
    for split, earlier in SEEN_BEFORE.items():
        leaked = sum(own.count(split) for own in places if earlier.intersection(own))
        if leaked and split in splits:
            notes.append(
                f"Copies of images seen before flatter accuracy: {leaked:,} of the "
                f"{len(data.rows(split)):,} {SPLIT_WORDS[split]} images"
            )
    repeats = sum(own.count("test") - 1 for own in places if "test" in own)
    if repeats:
        notes.append(f"Repeated test images ({repeats:,}) count once in the intervals")
    return notes


def _unknown_attributes(data: Dataset) -> list[str]:
    if "attribute" not in data.index:
        return []
    notes = []
    unknown = np.count_nonzero(~data.has_attribute()[data.rows("test")])
    if unknown:
        notes.append(f"{unknown:,} test images have no attribute, and so no group or side")
    if not data.meta.aligned:
        notes.append("No ID or OOD side: nothing says which attribute goes with which class")
    return notes


def selection_caveats(runs: pd.DataFrame) -> list[str]:
    """Return the caveats of choices among steps or points that rest on few images, or on none."""
    had_a_choice = (runs["settings"] != "") | (runs["selection"] != "last")
    chosen = runs[runs["chosen"] & (runs["status"] == "done") & had_a_choice]
    notes = []

    blind = chosen[chosen["score"].isna()]
    if len(blind):
        methods = first_few(list(blind["method"].unique()))
        notes.append(f"No validation score for {methods}: the last step and first point stand")

    thin = chosen[chosen["score"].notna() & (chosen["selected_on"] < FEW)]
    if len(thin):
        methods = first_few(list(thin["method"].unique()))
        fewest = thin["selected_on"].min()
        notes.append(f"Selection of {methods} rests on as few as {fewest:.0f} validation images")
    return notes
