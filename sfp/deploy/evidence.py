"""Which images a gate may rest on, and whether they are enough to pass it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.core.errors import UserError
from sfp.core.files import record_in
from sfp.data.images import load_square
from sfp.deploy.scores import Row, breakdown, contents_of, group_column, name_of
from sfp.store.datasets import load_dataset
from sfp.store.runs import Run, find_run, load_run

BEST_SPLITS = ("test", "val", "train")  # to judge a model on, the best first
NAMED = 5  # groups that a sentence spells out
COMPARED = 8  # images whose pixels show that a source is the one that a run was trained on
TO_ALLOW_MISSING = "Add images, or allow that with --fewest-images 0."
TO_ALLOW_FEWER = "Add images, or lower --fewest-images."


@dataclass
class Judged:
    """The images of a source on which a model is judged."""

    rows: np.ndarray  # for each image of the source, whether it is one of them
    split: str | None = None  # None if the source has no splits
    notes: list[str] = field(default_factory=list)


def judged_images(listed: pd.DataFrame) -> Judged:
    """Choose the test split, or else the validation split, without copies of training images."""
    if "split" not in listed:
        return Judged(np.ones(len(listed), bool))
    splits = listed["split"].to_numpy()
    split = next(name for name in BEST_SPLITS if name in splits)
    judged = Judged(splits == split, split)
    if judged.rows.all():
        return judged
    note = f"Of {len(listed):,} images, only those of the split {split} are judged."
    judged.notes.append(note)

    if "train" in splits:
        was_trained_on = _has_content_of(listed, splits == "train")
        copies = int((judged.rows & was_trained_on).sum())
        judged.rows &= ~was_trained_on
        if not judged.rows.any():
            raise UserError(f"every {split} image is a copy of a training image. Give new ones.")
        if copies:
            judged.notes.append(f"{copies:,} of those are copies of training images, and left out.")
    return judged


def _has_content_of(listed: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """Say for each image whether it is one of `rows`, or a copy of one."""
    digests = listed["content"] if "content" in listed else contents_of(listed)
    contents = pd.Series(digests)
    is_copy = contents.isin(contents[rows])
    return np.asarray(is_copy)


def shortfalls(
    images: pd.DataFrame, listed: pd.DataFrame, fewest: int, classes: Iterable[str] = ()
) -> list[str]:
    """Say why these images are too little evidence of a model, overall or on some group.

    Args:
        images: The judged images, each with its `unit`.
        listed: All of the source's images, which show what groups there are.
        fewest: How many independent images each class and group needs. 0 lets one be missing.
        classes: Those that the model knows.
    """
    overall = overall_shortfalls(images, listed, fewest)
    return overall or group_shortfalls(images, listed, fewest, classes)


def overall_shortfalls(images: pd.DataFrame, listed: pd.DataFrame, fewest: int) -> list[str]:
    """Say why these images are too little evidence of accuracy. The arguments are as above."""
    reasons = []
    splits = set(images.get("split", ()))
    if splits == {"train"}:
        reasons.append(
            "These are all training images. If the model has not seen them, add --split-map "
            "train=test."
        )
    labels = set(images["label"])
    all_labels = set(listed["label"])
    absent = sorted(all_labels - labels)
    if fewest and absent:
        missing = _missing("class", absent, len(absent))
        reasons.append(f"{missing} {TO_ALLOW_MISSING}")
    elif fewest and len(labels) == 1:
        reasons.append(f"All are of one class, so a constant answer would pass. {TO_ALLOW_MISSING}")
    units = images["unit"].nunique()
    if units < fewest:
        too_few = f"Only {units} images are independent, not {fewest}."
        reasons.append(f"{too_few} {TO_ALLOW_FEWER}")
    return reasons


def group_shortfalls(
    images: pd.DataFrame, listed: pd.DataFrame, fewest: int, classes: Iterable[str] = ()
) -> list[str]:
    """Say which classes and groups are missing or too small. The arguments are as above."""
    reasons = []
    missing = missing_groups(images, listed, classes)
    if missing and fewest:
        reasons.append(f"{missing} {TO_ALLOW_MISSING}")

    parts = breakdown(images, _count_units)
    rows = parts["class"] + parts.get("group", [])
    small = [row for row in rows if row["units"] < fewest]
    if small:
        small.sort(key=lambda row: row["units"])
        names = [_name_and_units(row) for row in small]
        named = _some_of(names, len(names))
        too_few = f"Fewer than {fewest} independent images are of {named}."
        reasons.append(f"{too_few} {TO_ALLOW_FEWER}")
    return reasons


def _name_and_units(row: Row) -> str:
    name = name_of(row)
    return f"{name} ({row['units']})"


def _count_units(images: pd.DataFrame) -> Row:
    return {"units": images["unit"].nunique()}


def missing_groups(
    images: pd.DataFrame, listed: pd.DataFrame, classes: Iterable[str] = ()
) -> str | None:
    """Name in a sentence the classes, or else the groups, that none of the judged images is of."""
    labels = sorted({*listed["label"], *classes})
    judged_labels = set(images["label"])
    absent = sorted(set(labels) - judged_labels)
    if absent:
        return _missing("class", absent, len(absent))
    column = group_column(listed)
    if column is None:
        return None
    # Any split's attributes may turn up in use, but a test is often meant to be of other domains.
    shown_by = listed if column == "attribute" else images
    values = sorted(set(shown_by[column]) - {""})
    known = images[images[column] != ""]
    present = set(zip(known["label"], known[column], strict=True))
    possible = len(labels) * len(values)
    count = possible - len(present)
    if not count:
        return None
    # There may be very many, and only the first few are named.
    groups = (group for group in product(labels, values) if group not in present)
    names = map(", ".join, groups)
    return _missing("group", names, count)


def seen_in_training(model: Path, listed: pd.DataFrame) -> str | None:
    """Say in a sentence how many of a source's images a model of ours was trained on, if any.

    That is known only while its run and its dataset are in the project.
    """
    run = _run_behind(model)
    if run is None:
        return None
    folder = run.results / "data" / run.spec.data
    if not (folder / "meta.json").exists():
        return None
    data = load_dataset(folder)
    paths = data.paths()
    if paths is None:
        return None
    if data.meta.digest != run.provenance["inputs"]["data"]:
        return None
    index = data.holding_out(run.spec.holdout).index
    rows = np.flatnonzero(index["split"] == "train")
    training_rows = {paths[row]: row for row in rows}
    seen = listed[listed["written"].isin(training_rows)]
    if seen.empty:
        return None
    for image in seen[:COMPARED].itertuples():
        row = training_rows[image.written]
        stored = data.images[row]
        side = stored.shape[-1]
        pixels = load_square(image.file, side, data.meta.fit, data.meta.white)
        if not np.array_equal(pixels, stored):
            return None  # these are other images with the same names
    return f"The model was trained on {len(seen):,} of these images. Give new ones."


def _run_behind(model: Path) -> Run | None:
    """Open the run that a model is, or that it was exported from."""
    folder = model
    if model.name in ("model.safetensors", "model.onnx"):
        folder = model.parent
    if folder.is_dir():
        exported_from = record_in(folder / "model.json").get("run")
        if isinstance(exported_from, str):
            folder = find_run(exported_from)
    for name in ("spec.json", "provenance.json"):
        if not (folder / name).is_file():
            return None
    return load_run(folder)


def _missing(kind: str, names: Iterable[str], count: int) -> str:
    named = _some_of(names, count)
    return f"A {kind} is missing: no image is of {named}."


def _some_of(names: Iterable[str], count: int) -> str:
    """Join the first few of `count` names, and say how many more there are."""
    text = "; ".join(islice(names, NAMED))
    if count > NAMED:
        text += f"; and {count - NAMED:,} more"
    return text
