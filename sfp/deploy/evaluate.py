"""`sfp evaluate`: a model's accuracy on labelled images, and whether it passes the gates."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.core.files import write_atomic, write_json
from sfp.data.images import load_square
from sfp.data.packing.reading import Labelled, Reading
from sfp.deploy import evidence
from sfp.deploy.answers import answered, read_usable, warnings_of
from sfp.deploy.outputs import check_output
from sfp.deploy.readers.settings import Settings
from sfp.deploy.scores import Row, accuracy, as_csv, breakdown, name_of, score_text
from sfp.store.datasets import load_dataset
from sfp.store.runs import load_run

FORMAT = 1
OWN_MARKS = (b"confidence,correct", b'"worst_group"')  # by which our CSV and our JSON are known
ROUNDING = 1e-9  # by which a score may miss a threshold that it equals
COMPARED = 8  # images whose pixels show that a source is the one that a run was trained on


@dataclass(frozen=True)
class Gates:
    """What a model must reach, in percent. A threshold of 0 is no gate."""

    accuracy: float
    worst_group: float
    fewest_images: int


@dataclass
class Evaluation:
    """The figures, as NAME.json holds them. All but `by` are of the judged images alone."""

    images: int
    accuracy: float
    ci_low: float
    ci_high: float
    worst_group: float
    split: str | None
    missed: list[str]  # the names of the figures that are below their thresholds
    too_little_evidence: list[str]  # the reasons why a gate cannot be passed
    by: dict[str, list[Row]]
    settings: list[str]
    warnings: list[str]


def evaluate(
    model: Path, settings: Settings, source: Labelled, out: Path | None, gates: Gates
) -> Evaluation:
    """Score a model, print the figures, and write them or each image's answer to `out`."""
    reading = read_usable(source)
    if out and not out.suffix:
        out = out / "images.csv"
    check_output(out, [model, source.path, *reading.tables], OWN_MARKS)
    images = answered(model, settings, reading.images)
    if "split" not in images:
        _add_split_of_run(images, model, reading)

    judged = evidence.judged_images(images)
    held_out = images[judged.rows]
    parts = breakdown(held_out)
    worst = min([*parts.get("group", ()), *parts["class"]], key=lambda row: row["accuracy"])
    found = Evaluation(
        **accuracy(held_out),
        worst_group=worst["accuracy"],
        split=judged.split,
        missed=[],
        too_little_evidence=[],
        by=breakdown(images),
        settings=settings.describe(),
        warnings=warnings_of(held_out, settings, reading),
    )
    missing = evidence.missing_groups(held_out, images)
    if missing:
        found.warnings.append(missing)
    _apply_gates(found, gates, held_out, images, settings.get("classes", []))

    if out and out.suffix.lower() == ".json":
        write_json(out, {"format": FORMAT} | asdict(found))
    elif out:
        write_atomic(out, as_csv(images))
    print(_summary(found, worst, [*judged.notes, *reading.notes], gates))
    print(f"Written to {out}" if out else "To keep this, add --out FILE")
    return found


def _add_split_of_run(images: pd.DataFrame, model: Path, reading: Reading) -> None:
    """Give the images the split that a run was trained with, if its dataset was made of them."""
    folder = model if model.is_dir() else model.parent
    if not (folder / "spec.json").exists() or model.suffix not in ("", ".safetensors"):
        return
    run = load_run(folder)
    stored_in = run.results / "data" / run.spec.data
    if not (stored_in / "meta.json").exists():
        return
    data = load_dataset(stored_in).holding_out(run.spec.holdout)
    paths = data.paths()
    if paths is None or data.meta.digest != run.provenance["inputs"]["data"]:
        return
    row_of = {path: row for row, path in enumerate(paths)}
    rows = np.array([row_of.get(path, -1) for path in images["path"]])
    is_stored = rows >= 0
    compared = np.flatnonzero(is_stored)[:COMPARED]
    for row in compared:
        file = reading.images["file"].iloc[row]
        pixels = load_square(file, data.images.shape[-1], data.meta.fit, data.meta.white)
        if not np.array_equal(pixels, data.images[rows[row]]):
            return  # other images with the same names
    if len(compared):
        splits = data.index["split"].to_numpy()[rows]
        images["split"] = np.where(is_stored, splits, "test")
        reading.notes.append("the run's dataset was made of these images, so its split is used")


def _apply_gates(
    found: Evaluation,
    gates: Gates,
    held_out: pd.DataFrame,
    images: pd.DataFrame,
    classes: list[str],
) -> None:
    """Record which thresholds are missed, and why the images cannot show that they are met."""
    if found.accuracy < gates.accuracy - ROUNDING:
        found.missed.append("accuracy")
    if found.worst_group < gates.worst_group - ROUNDING:
        found.missed.append("worst_group")
    fewest = gates.fewest_images
    if gates.worst_group:
        found.too_little_evidence = evidence.shortfalls(held_out, images, fewest, classes)
    elif gates.accuracy:
        found.too_little_evidence = evidence.overall_shortfalls(held_out, fewest)


def _summary(found: Evaluation, worst: Row, notes: list[str], gates: Gates) -> str:
    images = f"{found.split} images" if "split" in found.by else "images"
    lines = [
        f"Accuracy {score_text(vars(found))} on {found.images:,} {images}. Intervals are 95%.",
        f"Worst group: {name_of(worst)}, {score_text(worst)} on {worst['images']:,} images.",
    ]
    for title, rows in found.by.items():
        table = pd.DataFrame(rows).drop(columns=["ci_low", "ci_high"])
        table["accuracy"] = [score_text(row) for row in rows]
        lines += ["", f"By {title}", table.to_string(index=False, max_rows=80)]
    lines += ["", *found.settings]
    lines += [f"note: {note}" for note in notes]
    lines += [f"warning: {warning}" for warning in found.warnings]
    for name in found.missed:
        threshold = getattr(gates, name)
        lines.append(f"MISSED: {name} is {getattr(found, name):.2f}, below {threshold:g}.")
    lines += [f"TOO LITTLE EVIDENCE: {reason}" for reason in found.too_little_evidence]
    return "\n".join(lines)
