"""What weakens an experiment's figures. `collect` records it, and all that shows them prints it."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.core.errors import some
from sfp.core.files import read_json, write_json
from sfp.store.datasets import Dataset

SPLIT_WORDS = {"train": "training", "val": "validation", "test": "test"}
FEW = 20  # validation images


def identical_rows(data: Dataset, results: Path) -> list[list[int]]:
    """Sets of rows with the same pixels. Finding them reads every image, so they are kept."""
    path = results / "cards" / f"identical-{data.meta.digest[:16]}.json"
    if not path.exists():
        rows: dict[bytes, list[int]] = {}
        for row, image in enumerate(np.asarray(data.images)):
            rows.setdefault(hashlib.sha1(image.tobytes()).digest(), []).append(row)
        write_json(path, {"rows": [same for same in rows.values() if len(same) > 1]})
    return list(read_json(path)["rows"])


def data_caveats(data: Dataset, identical: list[list[int]], selects: bool) -> list[str]:
    """`data` has any held-out domain as its test. `selects` if validation images choose a model."""
    notes, splits = [], data.index["split"].to_numpy()
    for split in ("train", "val", "test") if selects else ("train", "test"):
        present = set(data.column("label")[splits == split])
        absent = [name for label, name in enumerate(data.meta.classes) if label not in present]
        if absent:
            effect = ", so selection cannot judge it" if split == "val" else ""
            notes.append(f"No {SPLIT_WORDS[split]} image of {some(absent)}{effect}")
    for split, earlier in (("test", {"train", "val"}), ("val", {"train"}))[: 1 + selects]:
        copies = sum(
            int((splits[same] == split).sum()) for same in identical if earlier & set(splits[same])
        )
        if copies:
            notes.append(
                f"{copies:,} of {int((splits == split).sum()):,} {SPLIT_WORDS[split]} images are "
                "copies of images seen before, which flatters accuracy"
            )
    if "attribute" in data.index:
        known = data.has_attribute()
        if unknown := int((~known[splits == "test"]).sum()):
            notes.append(f"{unknown:,} test images have no attribute, and so no group or side")
        if not data.meta.aligned:
            notes.append("No ID or OOD side: nothing says which attribute goes with which class")
    return notes


def selection_caveats(runs: pd.DataFrame) -> list[str]:
    """Of choices among steps or a sweep's points that rest on few images, or on none."""
    done = runs[runs["chosen"] & (runs["status"] == "done")]
    done = done[(done["settings"] != "") | (done["selection"] != "last")]
    notes = []
    if blind := list(dict.fromkeys(done["method"][done["score"].isna()])):
        notes.append(f"No validation score for {some(blind)}: the last step and first point stand")
    thin = done[done["selected_on"] < FEW]
    if len(thin := thin[thin["score"].notna()]):
        notes.append(
            f"Selection of {some(list(dict.fromkeys(thin['method'])))} rests on as few as "
            f"{thin['selected_on'].min():.0f} validation images"
        )
    return notes
