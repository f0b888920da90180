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
from sfp.deploy.scores import breakdown, contents_of, group_column, name_of
from sfp.store.datasets import load_dataset
from sfp.store.runs import Run, find_run, load_run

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
    split = next(name for name in ("test", "val", "train") if name in splits)
    judged = Judged(splits == split, split)
    if judged.rows.all():
        return judged
    judged.notes.append(f"Of {len(listed):,} images, only those of the split {split} are judged.")

    if "train" in splits:
        contents = pd.Series(listed["content"] if "content" in listed else contents_of(listed))
        was_trained_on = contents.isin(contents[splits == "train"]).to_numpy()
        copies = int((judged.rows & was_trained_on).sum())
        judged.rows &= ~was_trained_on
        if not judged.rows.any():
            raise UserError(f"every {split} image is a copy of a training image. Give new ones.")
        if copies:
            judged.notes.append(f"{copies:,} of those are copies of training images, and left out.")
    return judged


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
    if set(images.get("split", ())) == {"train"}:
        reasons.append(
            "These are all training images. If the model has not seen them, add --split-map "
            "train=test."
        )
    labels = set(images["label"])
    absent = sorted(set(listed["label"]) - labels)
    if fewest and absent:
        reasons.append(f"{_missing('class', absent, len(absent))} {TO_ALLOW_MISSING}")
    elif fewest and len(labels) == 1:
        reasons.append(f"All are of one class, so a constant answer would pass. {TO_ALLOW_MISSING}")
    units = images["unit"].nunique()
    if units < fewest:
        reasons.append(f"Only {units} images are independent, not {fewest}. {TO_ALLOW_FEWER}")
    return reasons


def group_shortfalls(
    images: pd.DataFrame, listed: pd.DataFrame, fewest: int, classes: Iterable[str] = ()
) -> list[str]:
    """Say which classes and groups are missing or too small. The arguments are as above."""
    reasons = []
    missing = missing_groups(images, listed, classes)
    if missing and fewest:
        reasons.append(f"{missing} {TO_ALLOW_MISSING}")

    parts = breakdown(images, lambda part: {"units": part["unit"].nunique()})
    rows = parts["class"] + parts.get("group", [])
    small = [row for row in rows if row["units"] < fewest]
    if small:
        small.sort(key=lambda row: row["units"])
        names = [f"{name_of(row)} ({row['units']})" for row in small]
        named = _some_of(names, len(names))
        reasons.append(f"Fewer than {fewest} independent images are of {named}. {TO_ALLOW_FEWER}")
    return reasons


def missing_groups(
    images: pd.DataFrame, listed: pd.DataFrame, classes: Iterable[str] = ()
) -> str | None:
    """Name in a sentence the classes, or else the groups, that none of the judged images is of."""
    labels = sorted({*listed["label"], *classes})
    absent = sorted(set(labels) - set(images["label"]))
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
    count = len(labels) * len(values) - len(present)
    if not count:
        return None
    names = (", ".join(group) for group in product(labels, values) if group not in present)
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
    if paths is None or data.meta.digest != run.provenance["inputs"]["data"]:
        return None
    splits = data.holding_out(run.spec.holdout).index["split"]
    training_rows = {paths[row]: row for row in np.flatnonzero(splits == "train")}
    seen = listed[listed["written"].isin(training_rows)]
    if seen.empty:
        return None
    for image in seen[:COMPARED].itertuples():
        stored = data.images[training_rows[image.written]]
        pixels = load_square(image.file, stored.shape[-1], data.meta.fit, data.meta.white)
        if not np.array_equal(pixels, stored):
            return None  # these are other images with the same names
    return f"The model was trained on {len(seen):,} of these images. Give new ones."


def _run_behind(model: Path) -> Run | None:
    """Open the run that a model is, or that it was exported from."""
    folder = model.parent if model.name in ("model.safetensors", "model.onnx") else model
    exported_from = record_in(folder / "model.json").get("run") if folder.is_dir() else None
    if isinstance(exported_from, str):
        folder = find_run(exported_from)
    is_run = all((folder / name).is_file() for name in ("spec.json", "provenance.json"))
    return load_run(folder) if is_run else None


def _missing(kind: str, names: Iterable[str], count: int) -> str:
    return f"A {kind} is missing: no image is of {_some_of(names, count)}."


def _some_of(names: Iterable[str], count: int) -> str:
    rest = f"; and {count - NAMED:,} more" if count > NAMED else ""
    return "; ".join(islice(names, NAMED)) + rest
