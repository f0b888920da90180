"""Collected experiments for tests: trained in this process, or written from given scores."""

import numpy as np
import pandas as pd

import sfp
from sfp.core.files import write_json
from sfp.planning.project import read_plan
from sfp.report.collect import collect_experiment
from sfp.report.results import COLUMNS, FORMAT, Results
from sfp.training.runner import train_run

# It learns the cue of `cued_images` within a few steps, whatever its seed.
TINY = {
    "dataset": "d",
    "methods": ["ERM"],
    "seeds": [0, 1],
    "model": {"name": "mlp", "widths": [16], "gates": False},
    "train": {"steps": 16, "batch_size": 32, "optimizer": "adam", "lr": 0.01, "evaluations": 2},
}


def cued_images(index):
    """Draw each row's `picture`, in which the channel `cue` is bright. Equal numbers are copies."""
    noise = np.random.RandomState(0).randint(0, 40, (index["picture"].max() + 1, 3, 4, 4))
    images = noise[index["picture"]].astype(np.uint8)
    images[np.arange(len(index)), index["cue"]] += 180
    return images


def plan_of(folder, study):
    """Return the plan of a project that has this study, as `s`."""
    (folder / "config.yaml").write_text("{}")
    return read_plan(folder, [{"studies": {"s": study}}])


def write_cued(folder, index, **meta):
    """Write a dataset of two classes. A model gets a row right if its `cue` is its label."""
    if "subject" in index:
        index = index.assign(path=index.index.astype(str))
    sfp.write_dataset(folder, cued_images(index), index, sfp.Meta(classes=["a", "b"], **meta))


def trained(plan):
    """Train and collect the study `s`, whose datasets are there, and return the results."""
    for _ in ("a search", "its winner"):
        for run in plan.runs("s").values():
            train_run(run, plan.results)
    names = plan.study("s").experiments
    for name in names:
        collect_experiment(plan, "s", name)
    return {name: Results(plan.results / "s" / "experiments" / name) for name in names}


def written(folder, scores, holdouts=("",), columns=None, **about):
    """Return results with these accuracies, and no images' answers.

    `scores` lists each method's, seed by seed and within that by held-out domain. A word in place
    of a number is a status. `columns` has more columns of runs.csv, each with a value by method.
    """
    rows = []
    for method, values in scores.items():
        for number, value in enumerate(values):
            seed, domain = divmod(number, len(holdouts))
            row = {"method": method, "seed": seed, "holdout": holdouts[domain], "chosen": True}
            row |= {column: own.get(method) for column, own in (columns or {}).items()}
            if isinstance(value, str):
                rows.append(row | {"status": value})
            else:
                collapsed = "at chance" if value < 1 else ""
                rows.append(row | {"status": "done", "accuracy": value, "collapsed": collapsed})

    known = {"format": FORMAT, "methods": list(scores), "holdout": list(filter(None, holdouts))}
    write_json(folder / "about.json", known | about)
    pd.DataFrame(rows, columns=COLUMNS["runs"]).to_csv(folder / "runs.csv", index=False)
    return Results(folder)
