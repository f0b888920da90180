"""Accuracy on both sides of the split, on held-out data, and what it says about a shortcut."""

from pathlib import Path
from typing import Any

import pandas as pd

from sfp.report.results import Results
from sfp.report.stats import Estimate, estimate
from sfp.runs.store import ID, OOD, Run, load_run

METHODS = ("ERM", "SFP-C")
LEAST_GAIN = 10  # points on the OOD side; drawing hard samples more often gains a few anywhere
NOTE = (
    "Validation and test images, on the side that SFP-C's probes put them; no attributes are used. "
    "Any dataset has an OOD side, on which any model does worse, so that gap alone shows nothing. "
    f"A shortcut is reported when SFP-C gains {LEAST_GAIN} points or more there, by a paired 95% "
    "interval above 0."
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


def weigh(pairs: list[dict[str, Run]]) -> dict[str, Any]:
    if not pairs:
        return {
            "found": False,
            "verdict": "No verdict: no seed finished.",
            "sides": [],
            "note": NOTE,
        }
    records = []
    for pair in pairs:
        sides = split_of(pair["SFP-C"]).outputs()["side"]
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
        for side, gain in gains.items()
    ]
    found, verdict = judge(gains["OOD"])
    return {"found": found, "verdict": verdict, "sides": rows, "note": NOTE}


def judge(gain: Estimate) -> tuple[bool, str]:
    """Whether the images are worth a look, and the verdict in words."""
    figure = f"on the OOD side, SFP-C differs from ERM by {gain.text(signed=True)} points"
    if not gain.seeds:
        return False, "No shortcut found: no held-out image is on the OOD side."
    if gain.mean < LEAST_GAIN:
        return (
            False,
            f"No shortcut found: {figure}. The two sides may be just easy and hard images.",
        )
    look = "Look for what a class's ID images share that its OOD images lack."
    if gain.ci_low > 0:
        return True, f"A shortcut is likely: {figure}. {look}"
    return True, f"Undecided: {figure}; more seeds or held-out images would tell. {look}"
