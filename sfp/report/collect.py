"""An experiment's runs to the few small files that every figure and table is drawn from."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from sfp.core.files import new_folder, write_json
from sfp.methods.base.needs import labels_used
from sfp.planning.plan import PARTS, Plan, Trial
from sfp.report.caveats import data_caveats, identical_rows, selection_caveats
from sfp.report.groupings import MOST_PANELS, expected_groups, group_names
from sfp.report.results import COLUMNS, FORMAT
from sfp.specs.run import RunSpec
from sfp.store.collapse import collapse_of
from sfp.store.datasets import Dataset, load_dataset
from sfp.store.identity import all_stages_finished, run_folder
from sfp.store.metrics import METRICS, group_keys, metric_table, metrics
from sfp.store.runs import Run, load_run
from sfp.store.staleness import source_state


def collect_experiment(plan: Plan, study: str, name: str, results: Path, out: Path) -> None:
    """Runs that have not finished are listed as missing."""
    experiment = plan.experiment(study, name)
    folder = results / "data" / plan.data_folder(experiment.dataset)
    data = load_dataset(folder) if folder.exists() else None
    views = {key: data.holding_out(key) for key in experiment.holdout or [None]} if data else {}
    records = [
        _describe(trial, spec, results, views.get(spec.holdout))
        for trial in plan.trials(study, name)
        for spec in trial.runs
    ]
    runs = pd.DataFrame(records, columns=COLUMNS["runs"])
    runs["chosen"] = runs.index.isin(choose(runs))

    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in COLUMNS if name != "runs"}
    shown: set[str] = set()
    for row in runs[runs["chosen"] & (runs["status"] == "done")].to_dict("records"):
        run, view = load_run(results / "runs" / row["run"]), views[row["holdout"] or None]
        keys = {key: row[key] for key in ("method", "seed", "holdout")}
        per_epoch = len(view.rows("train")) / run.spec.fitting.batch(len(view.rows("train")))
        for part, table in (("curves", _curves(run, view)), ("trace", run.table("trace"))):
            selected = table["step"] == run.provenance["selected_step"]
            parts[part].append(
                table.assign(**keys, epoch=table["step"] / per_epoch, selected=selected)
            )
        if row["method"] not in shown:  # channels do not correspond between seeds
            parts["channels"].append(run.table("channels").assign(**keys))
            if (run.folder / "sensitivity.csv").exists():
                kept = parts["channels"][-1][["layer", "channel", "kept"]]
                parts["sensitivity"].append(run.table("sensitivity").merge(kept).assign(**keys))
            shown.add(row["method"])

    about = {
        "format": FORMAT,
        "dataset": experiment.dataset,
        "folder": folder.name,
        "caveats": data.meta.caveats if data else [],
        "warnings": [*plan.unused_settings(study, name), *_warnings(runs, views, results)],
        "settings": differing_settings(plan.trials(study, name)),
        "groups": expected_groups(data.index, data.meta) if data else {},
        "methods": experiment.methods,
        "selection": experiment.selection,
        "holdout": experiment.holdout,
    }
    with new_folder(out) as scratch:
        write_json(scratch / "about.json", about)
        runs.to_csv(scratch / "runs.csv", index=False, float_format="%.8g")
        for part, tables in parts.items():
            table = pd.concat(tables or [pd.DataFrame()]).reindex(columns=COLUMNS[part])
            compression = {"method": "gzip", "mtime": 0}
            path = scratch / f"{part}.csv.gz"
            table.to_csv(path, index=False, float_format="%.6g", compression=compression)


def _warnings(runs: pd.DataFrame, views: dict[str | None, Dataset], results: Path) -> list[str]:
    selects = bool((runs["selection"].str.startswith("val") | (runs["settings"] != "")).any())
    notes = [
        f"With {holdout} held out: {note}" if holdout else note
        for holdout, view in views.items()
        for note in data_caveats(view, identical_rows(view, results), selects)
    ]
    if views and source_state(next(iter(views.values())).folder) == "changed":
        notes.append("Stale: the dataset's source has changed since it was packed")
    return [*notes, *selection_caveats(runs)]


def differing_settings(trials: list[Trial]) -> dict[str, dict[str, str]]:
    """For each method, its own settings, and those of `model` and `train` that not all share."""
    values: dict[str, dict[str, set[str]]] = {}
    for trial in trials:
        spec = {key: trial.runs[0].dump()[key] for key in PARTS}
        for key, value in pd.json_normalize(spec).iloc[0].items():
            if ".stages." not in key:
                values.setdefault(trial.method, {}).setdefault(key, set()).add(str(value))
    return {
        method: {
            key: next(iter(found)) if len(found) == 1 else f"searched ({len(found)} values)"
            for key, found in own.items()
            if any(other.get(key) != found for other in values.values())
            and found.isdisjoint(("erm", "dense"))
        }
        for method, own in values.items()
    }


def choose(runs: pd.DataFrame) -> list[int]:
    """For each method, seed and held-out domain, the point of the sweep with the best score."""
    chosen = []
    for _, points in runs.groupby(["method", "seed", "holdout"], sort=False):
        missing, done = (points[points["status"] == status] for status in ("missing", "done"))
        if len(missing) or not len(done):  # no choice until every point has finished
            chosen.append((missing if len(missing) else points).index[0])
        else:
            chosen.append(done["score"].astype(float).fillna(-1).idxmax())
    return chosen


def _describe(trial: Trial, spec: RunSpec, results: Path, data: Dataset | None) -> dict[str, Any]:
    record = {
        "method": trial.method,
        "seed": spec.seed,
        "holdout": spec.holdout or "",
        "settings": json.dumps(trial.point) if trial.point else "",
        "selection": spec.selection,
        "run": spec.name,
        "status": "missing",
    }
    if data is None or not all_stages_finished(spec, results):
        return record
    run = load_run(run_folder(spec, results))
    facts = run.provenance
    record |= {key: facts[key] for key in COLUMNS["runs"] if key in facts} | facts["versions"]
    record["group_labels"] = labels_used(spec, data)
    if run.diverged:
        return record
    record["collapsed"] = collapse_of(run.folder, facts)
    counts, trace = (run.table(name) for name in ("history", "trace"))
    test = counts[(counts["step"] == facts["selected_step"]) & (counts["split"] == "test")]
    record |= metrics(test, data.index.iloc[data.rows("train")])
    record["empty_groups"] = _empty_groups(test, data)
    trace = trace[(trace["step"] == facts["selected_step"]) & trace["layer"].isna()]
    logged = dict(zip(trace["quantity"], trace["value"], strict=True))
    return {"selected_on": _selected_on(spec, counts, facts)} | logged | record


def _selected_on(spec: RunSpec, counts: pd.DataFrame, facts: dict[str, Any]) -> int:
    """The fewest validation images that can decide the score."""
    val = counts[(counts["step"] == facts["selected_step"]) & (counts["split"] == "val")]
    if spec.selection in ("val_group_mean", "val_worst_group") and len(val):
        return int(val.groupby(group_keys(val))["count"].sum().min())
    return int(val["count"].sum())


def _empty_groups(test: pd.DataFrame, data: Dataset) -> int:
    keys = group_keys(test)
    test = test[test[keys[-1]] >= 0]
    sizes = {
        "label": len(data.meta.classes),
        "attribute": len(data.meta.attributes),
        "env": test["env"].nunique() if "env" in test else 1,
    }
    return int(pd.Series([sizes[key] for key in keys]).prod()) - len(test.groupby(keys))


def _curves(run: Run, data: Dataset) -> pd.DataFrame:
    counts, parts = run.table("history"), []
    for by, names in expected_groups(data.index, data.meta).items():
        if by == "group" and len(names) > MOST_PANELS:
            continue
        named = counts.assign(group=group_names(counts, data, by))
        sums = named.groupby(["step", "split", "group"])[["count", "correct", "loss"]].sum()
        means = {
            "accuracy": 100 * sums["correct"] / sums["count"],
            "loss": sums["loss"] / sums["count"],
        }
        parts.append(pd.DataFrame(means).reset_index().assign(by=by))
    table = metric_table(counts, ["step", "split"], data.index.iloc[data.rows("train")])
    table = table.reset_index().melt(["step", "split"], METRICS[1:], "group", "value")
    return pd.concat([*parts, table.rename(columns={"value": "accuracy"}).assign(by="metric")])
