"""`sfp evaluate`: a model's accuracy on labelled images."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, some
from sfp.core.files import write_atomic
from sfp.data.images import is_image
from sfp.data.packing.entries import Options, Reading
from sfp.data.packing.pack import decoded, naturally
from sfp.data.packing.source import read_source
from sfp.deploy.answers import Answers, Model
from sfp.report.stats import wilson
from sfp.report.tables.formats import to_csv


def answered(reading: Reading, answers: Answers) -> pd.DataFrame:
    """A row for each image."""
    images = pd.DataFrame([entry.cells for entry in reading.entries])
    images["path"] = [entry.written for entry in reading.entries]
    images = images.assign(predicted=answers.predicted, confidence=answers.confidence)
    return images.assign(correct=images["label"] == images["predicted"])


def accuracy(correct: Any) -> dict[str, Any]:
    low, high = wilson(int(np.sum(correct)), len(correct))
    return {
        "images": len(correct),
        "accuracy": 100 * float(np.mean(correct)),
        "ci_low": low,
        "ci_high": high,
    }


def breakdown(images: pd.DataFrame) -> dict[str, list[dict[str, Any]]]:
    """Accuracy by split, class and group. Splits are never pooled into a class's figure."""
    splits = ["split"] if "split" in images and images["split"].nunique() > 1 else []
    second = [name for name in ("attribute", "env") if name in images][:1]
    keys = {
        "split": splits,
        "class": [*splits, "label"],
        "group": second and [*splits, "label", *second],
    }
    order = {"train": 0, "val": 1, "test": 2}
    return {
        title: sorted(
            (
                dict(zip(by, names, strict=True)) | accuracy(rows["correct"])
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
        notes.append(f"The model never answers {some(never)}. Does it know each by that name?")
    if strange := sorted(set(images["predicted"]) - set(images["label"])):
        notes.append(f"No image is labelled {some(strange)}, so those answers count as wrong.")
    return notes


def evaluate(
    model: Model, source: Path, options: Options, out: Path | None, skip_bad: bool, workers: int
) -> str:
    target = out if not out or out.suffix else out / "images.csv"
    if target and (is_image(target.name) or target.resolve() == source.resolve()):
        raise UserError(f"--out {out} would overwrite an input. Give a new CSV file.")
    reading = read_source(source, options)
    if skip_bad:
        list(decoded(source, reading, 1, "squash", None, skip_bad, workers))
    answers = model(reading.entries, workers)
    images = answered(reading, answers)
    lines = [
        f"Accuracy {score_text(accuracy(images['correct']))} on {len(images):,} images. "
        "Intervals are 95%."
    ]
    for title, rows in breakdown(images).items():
        table = (
            pd.DataFrame(rows)
            .drop(columns=["ci_low", "ci_high"])
            .assign(accuracy=list(map(score_text, rows)))
        )
        lines += [f"\nBy {title}", table.to_string(index=False, max_rows=80)]
    lines += [f"note: {note}" for note in reading.notes]
    lines += [f"warning: {note}" for note in [*reading.caveats, *doubts(images, answers)]]
    if target:
        write_atomic(target, to_csv(images))
    lines.append(
        f"Each image is in {target}" if target else "For a CSV with each image, add --out FILE.csv"
    )
    return "\n".join(lines)
