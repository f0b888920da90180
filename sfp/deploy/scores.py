"""`sfp predict` and `sfp evaluate`: a model's answers, and its accuracy on labelled images."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, first_few
from sfp.core.files import write_atomic, write_json
from sfp.data.images import SUFFIXES, is_image
from sfp.data.listing import File, list_files
from sfp.data.packing.entries import Options, Reading
from sfp.data.packing.pack import decoded, naturally
from sfp.data.packing.source import read_source
from sfp.deploy.outputs import check_output, inputs_of, prediction_table
from sfp.deploy.readers.model import Model
from sfp.deploy.readers.settings import Answers
from sfp.report.caveats import joined
from sfp.report.stats import wilson
from sfp.report.tables.formats import to_csv

FORMAT = 1


def predict(model: Model, sources: Sequence[Path], out: Path | None) -> None:
    files = []
    for source in sources:
        found = (
            [file for file in list_files(source) if is_image(file.name)] if source.is_dir() else []
        )
        if source.is_dir() and not found:
            raise UserError(f"{source} holds no images ({', '.join(SUFFIXES)}).")
        files += found or [File(source.parent, source.name)]
    check_output(out, [model.path, *sources], [b"path,predicted,p("])
    probabilities = model.probabilities(files)
    classes, used = model.classes(probabilities.shape[1])
    print(*(f"{line}." for line in used), sep="\n", file=sys.stderr)
    text = to_csv(prediction_table(files, classes, probabilities))
    if out:
        write_atomic(out, text)
    else:
        sys.stdout.write(text)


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


def parts_of(images: pd.DataFrame) -> dict[str, list[tuple[dict[str, str], pd.DataFrame]]]:
    """The images by split, class and group. Splits are never pooled into a class or a group."""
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
                (dict(zip(by, names, strict=True)), rows)
                for names, rows in images.groupby(by)
                if all(names)
            ),
            key=lambda part: (
                order.get(part[0].get("split", ""), 0),
                naturally(part[0].get("label", "")),
            ),
        )
        for title, by in keys.items()
        if by
    }


def breakdown(images: pd.DataFrame) -> dict[str, list[dict[str, Any]]]:
    parts = parts_of(images)
    return {title: [names | accuracy(rows) for names, rows in parts[title]] for title in parts}


def score_text(row: dict[str, Any]) -> str:
    return f"{row['accuracy']:.1f}% ({row['ci_low']:.1f} to {row['ci_high']:.1f})"


def is_near_chance(images: pd.DataFrame) -> bool:
    by_class = images.groupby("label")["correct"].mean()
    chance = 1 / len(by_class)
    return bool(len(by_class) > 1 and by_class.mean() <= chance + 0.15 * (1 - chance))


def doubts(images: pd.DataFrame, answers: Answers) -> list[str]:
    notes = list(answers.doubts)
    if is_near_chance(images):
        notes.append(
            "The score is near chance or below it, so the preprocessing or the class order may be "
            "wrong. See --classes, --input-size, --crop, --mean, --std and --bgr."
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


def evaluate(
    model: Model,
    source: Path,
    options: Options,
    out: Path | None,
    skip_bad: bool,
    workers: int,
    thresholds: Mapping[str, float],
) -> dict[str, Any]:
    """`thresholds` has the least `accuracy` and `worst_group` that pass, where those are given."""
    target, reading = (
        out if not out or out.suffix else out / "images.csv",
        read_source(source, options),
    )
    check_output(
        target, inputs_of(source, reading, model.path), (b"confidence,correct", b'"worst_group"')
    )
    if skip_bad:
        list(decoded(source, reading, 1, "squash", None, skip_bad, workers))
    answers = model.answer(reading.entries, workers)
    images = answered(reading, answers)
    by = breakdown(images)
    worst = min(by.get("group") or by["class"], key=lambda row: row["accuracy"])
    facts = {"format": FORMAT, **accuracy(images), "worst_group": worst["accuracy"], "worst": worst}
    facts |= {
        "thresholds": dict(thresholds),
        "missed": [name for name, least in thresholds.items() if facts[name] < least - 1e-9],
        "by": by,
        "used": answers.used,
        "notes": reading.notes,
        "warnings": [*reading.caveats, *dependence(images), *doubts(images, answers)],
        "written": target and str(target),
    }
    if target and target.suffix.lower() == ".json":
        write_json(target, facts)
    elif target:
        write_atomic(target, as_csv(images))
    return facts


def describe_evaluation(facts: dict[str, Any]) -> str:
    worst = facts["worst"]
    name = ", ".join(value for value in worst.values() if isinstance(value, str))
    lines = [
        f"Accuracy {score_text(facts)} on {facts['images']:,} images. Intervals are 95%.",
        f"Worst group: {name}, {score_text(worst)} on {worst['images']:,} images.",
    ]
    for title, rows in facts["by"].items():
        table = pd.DataFrame(rows).drop(columns=["ci_low", "ci_high"])
        table["accuracy"] = list(map(score_text, rows))
        lines += [f"\nBy {title}", table.to_string(index=False, max_rows=80)]
    lines += ["", *(f"{line}." for line in facts["used"])]
    lines += [f"note: {note}" for note in facts["notes"]]
    lines += [f"warning: {note}" for note in facts["warnings"]]
    lines += [
        f"MISSED: {key.replace('_', ' ')} is {facts[key]:.2f}%, below {facts['thresholds'][key]:g}%."
        for key in facts["missed"]
    ]
    hint = "For a CSV with each image, add --out FILE.csv; for these figures, --out FILE.json"
    return "\n".join([*lines, f"Written to {facts['written']}" if facts["written"] else hint])
