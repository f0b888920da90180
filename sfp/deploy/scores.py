"""`sfp evaluate`: a model's accuracy on labelled images."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfp.core.errors import first_few
from sfp.core.files import write_atomic
from sfp.data.packing.entries import Options, Reading
from sfp.data.packing.pack import decoded, naturally
from sfp.data.packing.source import read_source
from sfp.deploy.answers import Answers, open_model
from sfp.deploy.foreign import Stated
from sfp.deploy.outputs import check_output
from sfp.report.caveats import joined
from sfp.report.stats import wilson
from sfp.report.tables.formats import to_csv


class Labelled(NamedTuple):
    """Labelled images, and how to read them."""

    path: Path
    options: Options = Options()
    skip_bad: bool = False
    workers: int = 1


def answered(reading: Reading, answers: Answers) -> pd.DataFrame:
    """A row for each image. Copies share a `content`; they and a subject's images, a `unit`."""
    images = pd.DataFrame([entry.cells for entry in reading.entries])
    images["path"] = [entry.written for entry in reading.entries]
    images = images.assign(predicted=answers.predicted, confidence=answers.confidence)
    contents = [entry.file.digest() or str(entry.file) for entry in reading.entries]
    return with_units(images.assign(correct=images["label"] == images["predicted"]), contents)


def with_units(images: pd.DataFrame, contents: Any) -> pd.DataFrame:
    subjects = [images["subject"]] if "subject" in images else []
    return images.assign(content=joined(contents), unit=joined(contents, *subjects))


def as_csv(images: pd.DataFrame) -> str:
    return to_csv(images.drop(columns=["content", "unit"]))


def accuracy(images: pd.DataFrame) -> dict[str, Any]:
    """With an interval in which the images of a unit count once."""
    sizes, share = images["unit"].value_counts().to_numpy(), float(images["correct"].mean())
    effective = sizes.sum() ** 2 / np.square(sizes).sum()
    low, high = map(float, wilson(share * effective, effective))
    return {"images": len(images), "accuracy": 100 * share, "ci_low": low, "ci_high": high}


def breakdown(images: pd.DataFrame) -> dict[str, list[dict[str, Any]]]:
    """Accuracy by split, class and group. Splits are never pooled into a class or a group."""
    splits = ["split"] if "split" in images and images["split"].nunique() > 1 else []
    second = [name for name in ("attribute", "env") if name in images and images[name].any()][:1]
    keys = {
        "split": splits,
        "class": [*splits, "label"],
        "group": second and [*splits, "label", *second],
    }
    order = {"train": 0, "val": 1, "test": 2}
    return {
        title: sorted(
            (
                dict(zip(by, names, strict=True)) | accuracy(rows)
                for names, rows in images.groupby(by)
                if all(names)
            ),
            key=lambda row: (order.get(row.get("split", ""), 0), naturally(row.get("label", ""))),
        )
        for title, by in keys.items()
        if by
    }


def score_text(row: dict[str, Any]) -> str:
    return f"{row['accuracy']:.1f}% ({row['ci_low']:.1f} to {row['ci_high']:.1f})"


def is_near_chance(images: pd.DataFrame) -> bool:
    by_class = images.groupby("label")["correct"].mean()
    chance = 1 / len(by_class)
    return bool(len(by_class) > 1 and by_class.mean() <= chance + 0.15 * (1 - chance))


def doubts(images: pd.DataFrame, answers: Answers) -> list[str]:
    notes = []
    if is_near_chance(images):
        assumed = f" Assumed: {'; '.join(answers.assumed)}." if answers.assumed else ""
        notes.append(
            "The score is near chance or below it, so the preprocessing or the class order "
            f"may be wrong.{assumed}"
        )
    if never := sorted(set(images["label"]) - set(images["predicted"])):
        notes.append(f"The model never answers {first_few(never)}. Does it know each by that name?")
    if strange := sorted(set(images["predicted"]) - set(images["label"])):
        notes.append(f"No image is labelled {first_few(strange)}, so those answers count as wrong.")
    return notes


def dependence(images: pd.DataFrame) -> list[str]:
    """Says how many images count once in tests and intervals."""
    copies, notes = len(images) - images["content"].nunique(), []
    if copies:
        notes.append(
            f"{copies:,} images are copies of others. Tests and intervals count each once."
        )
    if "subject" in images and (count := images["subject"].nunique()) < len(images):
        notes.append(f"The images are of {count:,} subjects. Tests and intervals count each once.")
    return notes


def evaluate(model: Path, stated: Stated, source: Labelled, out: Path | None) -> str:
    answer, reading = open_model(model, stated), read_source(source.path, source.options)
    target = out if not out or out.suffix else out / "images.csv"
    check_output(target, [model, source.path, *reading.tables], [b"confidence,correct"])
    if source.skip_bad:
        list(decoded(source.path, reading, 1, "squash", None, True, source.workers))
    answers = answer(reading.entries, source.workers)
    images = answered(reading, answers)
    lines = [
        f"Accuracy {score_text(accuracy(images))} on {len(images):,} images. Intervals are 95%."
    ]
    for title, rows in breakdown(images).items():
        table = pd.DataFrame(rows).drop(columns=["ci_low", "ci_high"])
        table["accuracy"] = list(map(score_text, rows))
        lines += [f"\nBy {title}", table.to_string(index=False, max_rows=80)]
    lines += [f"note: {note}" for note in reading.notes]
    warnings = [*reading.caveats, *dependence(images), *doubts(images, answers)]
    lines += [f"warning: {note}" for note in warnings]
    if target:
        write_atomic(target, as_csv(images))
    hint = "For a CSV with each image, add --out FILE.csv"
    return "\n".join([*lines, f"Each image is in {target}" if target else hint])
