"""`sfp compare OLD NEW SOURCE`: where a new model is worse, and where it is better."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from sfp.audit.findings import Subject, embedded, halves, slices_of
from sfp.audit.of_source import Sources, subjects_of
from sfp.core.files import write_atomic, write_json
from sfp.deploy.outputs import check_report_folder, inputs_of
from sfp.deploy.readers.model import Model
from sfp.deploy.scores import parts_of
from sfp.report.page import template

FORMAT = 1
LEVEL = 0.04  # the chance of any false finding, over all looks
SHOWN = 8
VERDICTS = {
    "better": "The new model is better, and nowhere clearly worse.",
    "worse": "The new model is worse, and nowhere clearly better.",
    "mixed": "The new model is worse in some places, and better in others.",
    "undecided": "These images cannot tell the two models apart.",
}
Look = tuple[str, str, np.ndarray]  # its kind, its name, and its rows


def difference(changes: np.ndarray, units: np.ndarray, looks: int) -> dict[str, Any]:
    """`changes` is 1 for an image that became right, and -1 for one that became wrong.

    The interval is Bonett and Price's (2012) for paired proportions, with a unit's images summed,
    and at Bonferroni's level for this many looks.
    """
    codes = np.unique(units, return_inverse=True)[1]
    sums, sizes = (
        np.bincount(codes, each) * (codes.max() + 1) / len(codes) for each in (changes, None)
    )
    count = len(sums) + 2  # with one imagined change each way
    centre = sums.sum() / count
    spread = np.sqrt(np.square(sums - centre * sizes).sum() + 2 + 2 * centre**2) / count
    low, high = np.clip(
        100 * (centre + np.array([1, -1]) * ndtri(LEVEL / 2 / looks) * spread), -100, 100
    )
    return {
        "difference": 100 * float(changes.mean()),
        "ci_low": float(low),
        "ci_high": float(high),
        "finding": "worse" if high < 0 else "better" if low > 0 else "",
    }


def looks_at(images: pd.DataFrame) -> Iterator[Look]:
    yield "overall", "all images", np.arange(len(images))
    for kind, parts in parts_of(images).items():
        for names, rows in parts:
            yield kind, ", ".join(names.values()), rows.index.to_numpy()


def judge(old: pd.DataFrame, new: pd.DataFrame, looks: list[Look]) -> dict[str, Any]:
    """Both tables have a row for each image, with `correct` and `unit`."""
    before, after, units = (
        old["correct"].to_numpy(),
        new["correct"].to_numpy(),
        old["unit"].to_numpy(),
    )
    changes, found = after.astype(float) - before, []
    for kind, name, rows in looks:
        scores = {"old": 100 * float(before[rows].mean()), "new": 100 * float(after[rows].mean())}
        flips = {"now_wrong": rows[changes[rows] < 0], "now_right": rows[changes[rows] > 0]}
        found.append(
            {"kind": kind, "name": name, "images": len(rows)}
            | scores
            | difference(changes[rows], units[rows], len(looks))
            | {key: len(each) for key, each in flips.items()}
            | {"rows": {key: _varied(each, old) for key, each in flips.items()}}
        )
    findings = {look["finding"] for look in found} - {""}
    verdict = "mixed" if len(findings) > 1 else findings.pop() if findings else "undecided"
    return {"format": FORMAT, "verdict": verdict, "looks": found}


def _varied(rows: np.ndarray, images: pd.DataFrame) -> list[int]:
    """A few of these rows, with the classes taking turns."""
    shown = images.iloc[rows].drop_duplicates("unit").sample(frac=1, random_state=0)
    return list(
        map(int, shown.groupby("label").cumcount().sort_values(kind="stable").index[:SHOWN])
    )


def _slices(name: str, subject: Subject) -> Iterator[Look]:
    """Each is compared on the half in which it was not sought, or its model's errors would bias it."""
    searched, _ = halves(subject)
    for number, each in enumerate(slices_of(subject)[0], 1):
        label = subject.images["label"][each.members].mode()[0]
        rows = np.flatnonzero(
            each.members & ~subject.images["unit"].isin(subject.images["unit"][searched])
        )
        yield "slice", f"slice {number} of the {name} model, mostly {label}", rows


def compare(old: Model, new: Model, sources: Sources, out: Path) -> dict[str, Any]:
    reading = sources.read()
    inputs = inputs_of(sources.path, reading, old.path, new.path)
    check_report_folder(out, inputs, ("report.html", "compare.json"), "compare.json")
    subjects = dict(zip(("old", "new"), subjects_of([old, new], sources, reading), strict=True))
    tables = {name: each.images for name, each in subjects.items()}
    slices = [look for name, each in subjects.items() for look in _slices(name, each)]
    facts = judge(*tables.values(), [*looks_at(tables["old"]), *slices])  # type: ignore[call-arg]
    shared = [note for note in subjects["old"].warnings if note in subjects["new"].warnings]
    facts |= {
        "old": old.name,
        "new": new.name,
        "source": str(sources.path),
        "summary": _sentences(facts),
        "used": {name: each.used for name, each in subjects.items()},
        "warnings": shared
        + [
            f"The {name} model: {note}"
            for name, each in subjects.items()
            for note in each.warnings
            if note not in shared
        ],
    }
    page = template("compare.html.j2").render(
        facts=facts,
        images={name: table.to_dict("records") for name, table in tables.items()},
        picture=lambda row: embedded(subjects["old"].picture(row)),
        look_text=look_text,
        level=LEVEL,
    )
    write_atomic(out / "report.html", page)
    write_json(out / "compare.json", facts)
    return facts


def look_text(look: dict[str, Any]) -> str:
    return (
        f"{look['old']:.1f}% to {look['new']:.1f}% on {look['images']:,} images, a change of "
        f"{look['difference']:+.1f} ({look['ci_low']:+.1f} to {look['ci_high']:+.1f})"
    )


def _sentences(facts: dict[str, Any]) -> list[str]:
    overall, *others = facts["looks"]
    ranked = sorted(others, key=lambda look: -abs(look["difference"]))

    def lines(finding: str, most: int) -> list[str]:
        found = [look for look in ranked if look["finding"] == finding][:most]
        return [f"{finding.title()} on {look['name']}: {look_text(look)}." for look in found]

    return [
        VERDICTS[facts["verdict"]],
        *lines("worse", 10),
        f"Overall: {look_text(overall)}.",
        *lines("better", 3),
    ]
