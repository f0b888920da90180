"""Accuracy on both sides of the split, on held-out data, and what it says about a shortcut."""

import math
from pathlib import Path
from typing import Any

import pandas as pd

from sfp.deploy.shortcut.surface import surface_accuracy, surface_predictions
from sfp.methods.base.cells import ID, OOD
from sfp.report.results import Results
from sfp.report.stats import Estimate, estimate
from sfp.store.datasets import Dataset
from sfp.store.runs import Run, load_run

METHODS = ("ERM", "SFP-C")
SURFACE = "Colour and texture alone"
LEAST_GAIN = 10  # points on the OOD side; drawing hard samples more often gains a few anywhere
NOTE = (
    "Validation and test images, on the side that SFP-C's probes put them; no attributes are used. "
    "Any dataset has an OOD side, on which any model does worse, so that gap alone shows nothing. "
    f"A shortcut is reported when SFP-C gains {LEAST_GAIN} points or more there, by a paired 95% "
    "interval above 0; or when a classifier that sees no shapes is over halfway from chance to "
    "100% on the ID side, and under a quarter of the way on the OOD side."
)


def split_of(run: Run) -> Run:
    return load_run(run.folder.parent / run.spec.parents["split"].name)


def paired_runs(results: Results, runs: Path) -> list[dict[str, Run]]:
    """For each seed and held-out domain on which both methods finished, their runs."""
    done = results.chosen[
        (results.chosen["status"] == "done") & results.chosen["method"].isin(METHODS)
    ]
    return [
        {row["method"]: load_run(runs / row["run"]) for row in rows.to_dict("records")}
        for _, rows in done.groupby(["seed", "holdout"])
        if len(rows) == len(METHODS)
    ]


def weigh(pairs: list[dict[str, Run]], data: Dataset) -> dict[str, Any]:
    if not pairs:
        return {
            "found": False,
            "verdict": "No verdict: no seed finished.",
            "sides": [],
            "note": NOTE,
        }
    holdouts = {pair["ERM"].spec.holdout for pair in pairs}
    surface = {holdout: surface_predictions(data.holding_out(holdout)) for holdout in holdouts}
    records = []
    for pair in pairs:
        sides = split_of(pair["SFP-C"]).outputs()["side"]
        spec = pair["ERM"].spec
        for side, accuracy in surface_accuracy(surface[spec.holdout], sides).items():
            records.append((spec.seed, SURFACE, side, accuracy, math.nan))
        for method, run in pair.items():
            rows = run.table("predictions")
            correct = 100.0 * (rows["label"] == rows["predicted"])
            for side, code in (("ID", ID), ("OOD", OOD)):
                chosen = correct[sides[rows["row"]] == code]
                records.append((run.spec.seed, method, side, chosen.mean(), len(chosen)))
    table = pd.DataFrame(records, columns=["seed", "method", "side", "accuracy", "images"])
    by_seed = table.groupby(["side", "method", "seed"])["accuracy"].mean()
    gains = {
        side: estimate(by_seed[side]["SFP-C"] - by_seed[side]["ERM"]) for side in ("ID", "OOD")
    }
    rows = [
        {"Side": side, "Images": round(table["images"][table["side"] == side].mean())}
        | {method: estimate(by_seed[side][method]).text() for method in METHODS}
        | {"SFP-C vs ERM": gain.text(signed=True)}
        | {SURFACE: estimate(by_seed[side][SURFACE]).text()}
        for side, gain in gains.items()
    ]
    inside, outside = (by_seed[side][SURFACE].mean() for side in ("ID", "OOD"))
    found, verdict = judge(gains["OOD"], inside, outside, 100 / len(data.meta.classes))
    return {"found": found, "verdict": verdict, "sides": rows, "note": NOTE}


def judge(gain: Estimate, inside: float, outside: float, chance: float) -> tuple[bool, str]:
    """Whether the images are worth a look, and the verdict in words.

    `inside` and `outside` are the accuracies of colour and texture alone on the two sides.
    """
    if not gain.seeds:
        return False, "No shortcut found: no held-out image is on the OOD side."
    facts = (
        f"Colour and texture alone name the class of {inside:.0f}% of ID images and {outside:.0f}% "
        f"of OOD ones (chance is {chance:.0f}%). On the OOD side, SFP-C differs from ERM by "
        f"{gain.text(signed=True)} points."
    )
    look = "Look for what a class's ID images share that its OOD images lack."
    if inside > chance + (100 - chance) / 2 and outside < chance + (100 - chance) / 4:
        return True, f"A shortcut is likely, in colour, texture or style. {facts} {look}"
    if gain.mean >= LEAST_GAIN and gain.ci_low > 0:
        return True, f"A shortcut is likely. {facts} {look}"
    if gain.ci_high < LEAST_GAIN:
        return False, f"No shortcut found. {facts} The sides may be just easy and hard images."
    return False, f"Undecided: more seeds or held-out images would tell. {facts}"
