"""A study's shortcut report: the audit of its ERM, with SFP-C beside it."""

import itertools
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from sfp.audit import sheets
from sfp.audit.features import plain_views
from sfp.audit.findings import Subject, write_audit
from sfp.core.files import new_folder, write_json
from sfp.data.images import as_rgb
from sfp.deploy.predict import classifier_of
from sfp.deploy.scores import with_units
from sfp.devices.hardware import Hardware
from sfp.methods.base.task import task_for
from sfp.planning.plan import Plan
from sfp.report.caveats import identical_rows, units_of
from sfp.report.frames import named_predictions
from sfp.report.results import Results, warnings_for
from sfp.report.stats import Estimate, estimate
from sfp.specs.scoring import ID, OOD
from sfp.store.datasets import Dataset, load_dataset
from sfp.store.runs import Run, load_run

FORMAT = 2
METHODS = ("ERM", "SFP-C")
MOST_IMAGES = 6000
Pair = dict[str, Run]


def write_shortcut_report(plan: Plan, study: str, experiment: str) -> None:
    results = plan.results
    collected = Results(results / study / "experiments" / experiment)
    done = collected.chosen.query("status == 'done' and method in @METHODS")
    pairs = [
        {row["method"]: load_run(results / "runs" / row["run"]) for row in rows.to_dict("records")}
        for _, rows in done.groupby(["seed", "holdout"])
        if len(rows) == len(METHODS)
    ]
    with new_folder(results / study / "shortcuts" / experiment) as scratch:
        facts: dict[str, Any] = {"verdict": "No verdict: no seed finished."}
        if pairs:
            first, erm = pairs[0], pairs[0]["ERM"]
            data = load_dataset(results / "data" / erm.spec.data).holding_out(erm.spec.holdout)
            models = {method: classifier_of(run) for method, run in first.items()}
            split = first["SFP-C"].parent("split").outputs()
            strips = sheets.sides(data, split) | sheets.maps(data, split["side"], models)
            warnings = [f"{note}." for note in warnings_for({experiment: collected}, METHODS)]
            about = {"model": erm.folder.name, "source": f"the held-out images of {experiment}"}
            found = write_audit(
                _subject(erm, data, results, warnings),
                scratch,
                about | {"backbone": "that model", "notes": [], "settings": []},
                comparison=compare(pairs) | {"sheets": strips},
            )
            facts = {"verdict": found["summary"][0], "section": found["section"]}
        write_json(scratch / "facts.json", facts | {"format": FORMAT})


def _subject(run: Run, data: Dataset, results: Path, warnings: list[str]) -> Subject:
    """Its own last layer's inputs serve as features, so that a compute node downloads nothing."""
    table = named_predictions(run, data).fillna("")
    table = table.sample(min(len(table), MOST_IMAGES), random_state=0).sort_values("row")
    rows = table["row"].to_numpy(copy=True)
    table["path"] = table.get("path", table["row"].map("row {}".format))
    images = table.drop(columns=["row", "loss"]).reset_index(drop=True)
    images = with_units(images, units_of(data, identical_rows(data, results))[rows])
    task = task_for(run.spec, data, Hardware.cpu("fp32"), results, {})
    with torch.random.fork_rng(devices=[]):
        network = task.new_network()
    network.load_state_dict(run.weights())
    views = plain_views(data.images[row] for row in rows)
    views["content"] = task.last_layer_inputs(network, rows).numpy()
    columns = images.filter(["split", "env", "attribute"])
    return Subject(images, columns, views, lambda n: as_rgb(data.images[rows[n]]), warnings)


def compare(pairs: list[Pair]) -> dict[str, Any]:
    """Both methods on both sides of SFP-C's split, and on each held-out split, over the seeds."""
    records = []
    for pair, method in itertools.product(pairs, METHODS):
        rows, seed = pair[method].table("predictions"), pair[method].spec.seed
        sides = pair["SFP-C"].parent("split").outputs()["side"][rows["row"]]
        parts = {"ID side": sides == ID, "OOD side": sides == OOD}
        parts |= {name: rows["split"] == name for name in ("val", "test")}
        correct = 100.0 * (rows["label"] == rows["predicted"])
        records += [(name, method, seed, correct[x].mean(), x.sum()) for name, x in parts.items()]
    table = pd.DataFrame(records, columns=["part", "method", "seed", "accuracy", "images"])
    by_seed = table.groupby(["part", "method", "seed"])["accuracy"].mean()
    gains = {name: by_seed[name]["SFP-C"] - by_seed[name]["ERM"] for name in parts}
    shown = [
        {"Held-out images": name, "Count": round(table["images"][table["part"] == name].mean())}
        | {method: estimate(by_seed[name][method]).text() for method in METHODS}
        | {"SFP-C vs ERM": estimate(gain).text(signed=True)}
        for name, gain in gains.items()
    ]
    inside, outside = gains["ID side"], gains["OOD side"]
    words = judge(estimate(inside), estimate(outside), estimate(inside + outside))
    return {"rows": shown, "words": words}


def judge(inside: Estimate, outside: Estimate, both: Estimate) -> str:
    """Of SFP-C's gains on each side, and their sum: a merely worse model is no evidence."""
    if not outside.seeds:
        return "SFP-C's split found no sign of a shortcut, so it has no OOD side."
    facts = (
        f"Against ERM, SFP-C scores {outside.text(signed=True)} points on the OOD side and "
        f"{inside.text(signed=True)} on the ID side."
    )
    if both.mean <= 0:
        return f"{facts} It loses as much as it gains, which is no evidence of a shortcut."
    if outside.mean >= 10 and both.ci_low > 0:
        return f"{facts} That gain is what removing a shortcut would give."
    return f"{facts} That is too little, or from too few seeds, to show a shortcut."
