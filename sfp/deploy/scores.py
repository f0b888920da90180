"""Any model's answers to labelled images, and their accuracy: `sfp evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, first_few
from sfp.core.files import write_atomic, write_json
from sfp.data.packing import ROLES
from sfp.data.packing.pack import decoded, naturally
from sfp.data.packing.reading import Labelled, Reading, loosely
from sfp.data.packing.source import read_source
from sfp.deploy.outputs import check_output
from sfp.deploy.readers.prediction_files import read_predictions
from sfp.deploy.readers.settings import PICKLED, Settings
from sfp.report.caveats import joined
from sfp.report.stats import wilson
from sfp.report.tables.formats import to_csv

FORMAT = 1


def read_usable(source: Labelled) -> Reading:
    reading = read_source(source)
    for _ in decoded(source, reading, 1, None) if source.skip_bad else ():
        pass
    return reading


def answered(model: Path, settings: Settings, listed: pd.DataFrame) -> pd.DataFrame:
    """A row for each image. Copies share a `content`; they and a subject's images, a `unit`."""
    images = listed.filter(ROLES).assign(path=listed["written"]).reset_index(drop=True)
    files, labels = list(listed["file"]), images["label"].to_numpy()
    if model.is_file() and model.suffix.lower() not in (".onnx", ".safetensors", *PICKLED):
        images = images.join(read_predictions(model, settings, listed))
        images["predicted"] = as_labelled(list(images["predicted"]), labels)
    else:
        from sfp.deploy.readers.model import Model

        network = Model(model, settings)
        settings["classes"] = classes = as_labelled(network.classes(files[0], [*labels]), labels)
        found = network.probabilities(files)
        network.doubt(files, labels, found.argmax(1))
        images["predicted"], images["confidence"] = np.array(classes)[found.argmax(1)], found.max(1)
    contents = [file.digest() or str(file) for file in files]
    return with_units(images.assign(correct=images["label"] == images["predicted"]), contents)


def as_labelled(names: list[str], labels: np.ndarray) -> list[str]:
    """A model's names for classes as the source spells them."""
    spelt = {loosely(name): name for name in set(labels)}
    if spelt.keys().isdisjoint(map(loosely, names)):
        raise UserError(
            f"the model answers {first_few(sorted(set(names)))}, and the labels are "
            f"{first_few(sorted(spelt.values()))}. Name its outputs in order with --classes."
        )
    return [spelt.get(loosely(name), name) for name in names]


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


def breakdown(images: pd.DataFrame, score: Any = accuracy) -> dict[str, list[dict[str, Any]]]:
    """A score by split, class and group. Splits are never pooled into a class or a group."""
    splits = ["split"] if "split" in images and images["split"].nunique() > 1 else []
    second = [name for name in ("attribute", "env") if name in images and images[name].any()][:1]
    keys = {"split": splits, "class": [*splits, "label"]}
    keys["group"] = second and [*splits, "label", *second]
    order = {"train": 0, "val": 1, "test": 2}

    def rows(by: list[str]) -> list[dict[str, Any]]:
        parts = [(dict(zip(by, names, strict=True)), part) for names, part in images.groupby(by)]
        found = [names | score(part) for names, part in parts if all(names.values())]
        found.sort(key=lambda row: naturally(row.get("label", "")))
        return sorted(found, key=lambda row: order.get(row.get("split"), 0))

    return {title: rows(by) for title, by in keys.items() if by}


def name_of(row: dict[str, Any]) -> str:
    return ", ".join(row[key] for key in ("split", "label", "attribute", "env") if key in row)


def score_text(row: dict[str, Any]) -> str:
    return f"{row['accuracy']:.1f}% ({row['ci_low']:.1f} to {row['ci_high']:.1f})"


def is_near_chance(images: pd.DataFrame) -> bool:
    by_class = images.groupby("label")["correct"].mean()
    chance = 1 / len(by_class)
    return bool(len(by_class) > 1 and by_class.mean() <= chance + 0.15 * (1 - chance))


def warnings_of(images: pd.DataFrame, settings: Settings, reading: Reading) -> list[str]:
    notes = list(settings.doubts)
    if is_near_chance(images):
        notes.append("The score is near chance or below it. Check the model's settings.")
    if never := sorted(set(images["label"]) - set(images["predicted"])):
        notes.append(f"The model never answers {first_few(never)}. Does it know each by that name?")
    if strange := sorted(set(images["predicted"]) - set(images["label"])):
        notes.append(f"No image is labelled {first_few(strange)}, so those answers count as wrong.")
    if {"train"} < set(images.get("split", ())):
        notes.append("The total includes training images. To leave them out, use --split-map.")
    once = "Tests and intervals count each once."
    if copies := len(images) - images["content"].nunique():
        notes.append(f"{copies:,} images are copies of others. {once}")
    if "subject" in images and (count := images["subject"].nunique()) < len(images):
        notes.append(f"The images are of {count:,} subjects. {once}")
    return notes + [f"{caveat}." for caveat in reading.caveats]


def evaluate(
    model: Path, settings: Settings, source: Labelled, out: Path | None, least: Mapping[str, float]
) -> dict[str, Any]:
    """`least` has any thresholds on `accuracy` and `worst_group`."""
    reading, target = read_usable(source), out if not out or out.suffix else out / "images.csv"
    marks = [b"confidence,correct", b'"worst_group"']
    check_output(target, [model, source.path, *reading.tables], marks)
    images = answered(model, settings, reading.images)
    by, overall = breakdown(images), accuracy(images)
    worst = min([*by.get("group", ()), *by["class"]], key=lambda row: row["accuracy"])
    lines = [
        f"Accuracy {score_text(overall)} on {len(images):,} images. Intervals are 95%.",
        f"Worst group: {name_of(worst)}, {score_text(worst)} on {worst['images']:,} images.",
    ]
    for title, rows in by.items():
        table = pd.DataFrame(rows).drop(columns=["ci_low", "ci_high"])
        table["accuracy"] = list(map(score_text, rows))
        lines += [f"\nBy {title}", table.to_string(index=False, max_rows=80)]
    facts = {"format": FORMAT, **overall, "worst_group": worst["accuracy"]}
    facts["missed"] = [key for key in least if facts[key] < least[key] - 1e-9]
    facts |= {"by": by, "settings": settings.describe()}
    facts["warnings"] = warnings_of(images, settings, reading)
    lines += ["", *facts["settings"], *(f"note: {note}" for note in reading.notes)]
    lines += [f"warning: {note}" for note in facts["warnings"]]
    for key in facts["missed"]:
        lines.append(f"MISSED: {key} is {facts[key]:.2f}, below {least[key]:g}.")
    if target and target.suffix.lower() == ".json":
        write_json(target, facts)
    elif target:
        write_atomic(target, as_csv(images))
    print(*lines, f"Written to {target}" if target else "To keep this, add --out FILE", sep="\n")
    return facts
