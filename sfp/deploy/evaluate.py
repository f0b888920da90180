"""`sfp evaluate`: a model's accuracy on labelled images, and whether it passes the gates."""

from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from sfp.core.files import write_atomic, write_json
from sfp.data.packing.reading import Labelled
from sfp.deploy import evidence
from sfp.deploy.answers import answered, read_usable, warnings_of
from sfp.deploy.outputs import check_output
from sfp.deploy.readers.settings import Settings
from sfp.deploy.scores import Row, accuracy, as_csv, breakdown, name_of, score_text

FORMAT = 1
OWN_MARKS = (b"confidence,correct", b'"worst_group"')  # by which our CSV and our JSON are known
ROUNDING = 1e-9  # by which a score may miss a threshold that it equals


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
    inputs = [model, source.path, *reading.tables]
    check_output(out, inputs, OWN_MARKS)
    images = answered(model, settings, reading.images)

    judged = evidence.judged_images(images)
    held_out = images[judged.rows]
    overall = accuracy(held_out)
    worst = _worst_group(held_out)
    classes = settings.get("classes", [])
    found = Evaluation(
        **overall,
        worst_group=worst["accuracy"],
        split=judged.split,
        missed=_missed(overall, worst, gates),
        too_little_evidence=_shortfalls(held_out, images, classes, gates),
        by=breakdown(images),
        settings=settings.describe(),
        warnings=warnings_of(held_out, settings, reading),
    )
    missing = evidence.missing_groups(held_out, images)
    if missing:
        found.warnings.append(missing)
    judged_files = reading.images[judged.rows]
    seen = evidence.seen_in_training(model, judged_files)
    if seen:
        has_gate = gates.accuracy or gates.worst_group
        reasons = found.too_little_evidence if has_gate else found.warnings
        reasons.append(seen)

    if out:
        _write(out, found, images)
    notes = [*judged.notes, *reading.notes]
    print(_summary(found, worst, notes, gates))
    print(f"Written to {out}" if out else "To keep this, add --out FILE")
    return found


def _write(out: Path, found: Evaluation, images: pd.DataFrame) -> None:
    """Write the figures to a JSON file, or each image's answer to any other."""
    if out.suffix.lower() == ".json":
        record = {"format": FORMAT} | asdict(found)
        write_json(out, record)
    else:
        write_atomic(out, as_csv(images))


def _worst_group(images: pd.DataFrame) -> Row:
    """Score the worst group. A whole class can be it, since its attributes may be unknown."""
    parts = breakdown(images)
    rows = parts.get("group", []) + parts["class"]
    return min(rows, key=lambda row: row["accuracy"])


def _missed(overall: Row, worst: Row, gates: Gates) -> list[str]:
    """Name the figures that are below their thresholds."""
    missed = []
    if overall["accuracy"] < gates.accuracy - ROUNDING:
        missed.append("accuracy")
    if worst["accuracy"] < gates.worst_group - ROUNDING:
        missed.append("worst_group")
    return missed


def _shortfalls(
    held_out: pd.DataFrame, images: pd.DataFrame, classes: list[str], gates: Gates
) -> list[str]:
    """Say why the held-out images cannot show that the thresholds are met."""
    if gates.worst_group:
        return evidence.shortfalls(held_out, images, gates.fewest_images, classes)
    if gates.accuracy:
        return evidence.overall_shortfalls(held_out, images, gates.fewest_images)
    return []


def _headlines(found: Evaluation, worst: Row) -> list[str]:
    images = f"{found.split} images" if "split" in found.by else "images"
    overall_score = score_text(vars(found))
    worst_score = score_text(worst)
    worst_images = f"{worst['images']:,} images"
    return [
        f"Accuracy {overall_score} on {found.images:,} {images}. Intervals are 95%.",
        f"Worst group: {name_of(worst)}, {worst_score} on {worst_images}.",
    ]


def _table_of(rows: list[Row]) -> str:
    table = pd.DataFrame(rows)
    table = table.drop(columns=["ci_low", "ci_high"])
    table["accuracy"] = [score_text(row) for row in rows]
    return table.to_string(index=False, max_rows=80)


def _summary(found: Evaluation, worst: Row, notes: list[str], gates: Gates) -> str:
    """Word an evaluation for the terminal: the scores, their tables, and what qualifies them."""
    lines = _headlines(found, worst)
    for title, rows in found.by.items():
        lines += ["", f"By {title}", _table_of(rows)]
    lines += ["", *found.settings]
    lines += [f"note: {note}" for note in notes]
    lines += [f"warning: {warning}" for warning in found.warnings]
    for name in found.missed:
        figure = getattr(found, name)
        threshold = getattr(gates, name)
        comparison = f"{figure:.2f}, below {threshold:g}"
        lines.append(f"MISSED: {name} is {comparison}.")
    lines += [f"TOO LITTLE EVIDENCE: {reason}" for reason in found.too_little_evidence]
    return "\n".join(lines)
