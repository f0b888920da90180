"""An experiment's runs to the few small files that every figure and table is drawn from."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from sfp.core.files import new_folder, write_json
from sfp.methods.base.needs import labels_used
from sfp.planning.plan import PARTS, Plan, Trial
from sfp.report import caveats
from sfp.report.groupings import expected_groups
from sfp.report.results import COLUMNS, FORMAT
from sfp.report.selected import Selected, write_answers
from sfp.store.datasets import Dataset, load_dataset
from sfp.store.freshness import all_stages_finished, run_folder, source_state
from sfp.store.runs import load_run


def collect_experiment(plan: Plan, study: str, name: str, out: Path | None = None) -> None:
    """Runs that have not finished are listed as missing. Other rules get a folder each."""
    with new_folder(out or plan.results / study / "experiments" / name) as scratch:
        _collect(plan, study, name, plan.experiment(study, name).selection, scratch)
        for rule in plan.study(study).selections(name):
            _collect(plan, study, name, rule, scratch / "selection" / rule)


def _collect(plan: Plan, study: str, name: str, rule: str, out: Path) -> None:
    experiment, folder = plan.experiment(study, name), plan.data_of(study, name)
    results = plan.results

    @cache
    def view(data: str, holdout: str | None) -> Dataset | None:
        path = results / "data" / data
        return load_dataset(path).holding_out(holdout) if path.exists() else None

    records, finished = [], {}
    for trial, spec, kind in plan.listed(study, name):
        record = {"method": trial.method, "seed": spec.seed, "holdout": spec.holdout or ""}
        record |= {"settings": json.dumps(trial.point) if trial.point else "", "selection": rule}
        record |= {"run": spec.name, "status": "missing"}
        data = view(spec.data, spec.holdout)
        if kind != "stand-in" and data and all_stages_finished(spec, results):
            finished[spec.name] = Selected(load_run(run_folder(spec, results)), data, rule)
            labels = labels_used(spec.replace(selection=rule), data, results)
            record |= finished[spec.name].facts() | {"group_labels": labels}
        records.append(record)
    runs = pd.DataFrame(records, columns=COLUMNS["runs"])
    runs["chosen"] = runs.index.isin(choose(runs[runs["seed"] != experiment.search_seed]))
    chosen = runs[runs["chosen"] & (runs["status"] == "done")].to_dict("records")

    views = {key: data for key in experiment.holdout or [None] if (data := view(folder, key))}
    data = next(iter(views.values()), None)
    spaces = {method: plan.space(study, name, method) for method in experiment.methods}
    notes = [*plan.notes(study, name), *_warnings(runs, views, results)]
    notes += caveats.search_caveats(runs, spaces)
    if rule != (own := experiment.selection):
        note = f"Trained under {own}: at other steps, differences are paired by seed alone"
        search = f"; the search's winner stays that of {own}" if experiment.search_seed else ""
        notes.append(note + search)
    about = {
        "format": FORMAT,
        "dataset": experiment.dataset,
        "folder": folder,
        "caveats": data.meta.caveats if data else [],
        "warnings": notes,
        "settings": differing_settings(plan.trials(study, name)),
        "groups": expected_groups(data.index, data.meta) if data else {},
        "methods": experiment.methods,
        "selection": rule,
        "holdout": experiment.holdout,
        "search_seed": experiment.search_seed,
    }
    write_json(out / "about.json", about)
    runs.to_csv(out / "runs.csv", index=False, float_format="%.8g")
    _write_tables([(row, finished[row["run"]]) for row in chosen], out)
    write_answers({row["run"]: finished[row["run"]] for row in chosen}, results, out)


def _write_tables(chosen: list[tuple[dict[str, Any], Selected]], out: Path) -> None:
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in COLUMNS if name != "runs"}
    shown: set[str] = set()
    for row, selected in chosen:
        keys = {key: row[key] for key in ("method", "seed", "holdout")}
        tables = selected.over_training()
        if row["method"] not in shown and selected.is_stored:  # channels differ between seeds
            tables |= selected.channels
            shown.add(row["method"])
        for part, table in tables.items():
            parts[part].append(table.assign(**keys))
    for part, found in parts.items():
        table = pd.concat(found or [pd.DataFrame()]).reindex(columns=COLUMNS[part])
        gzip = {"method": "gzip", "mtime": 0}
        table.to_csv(out / f"{part}.csv.gz", index=False, float_format="%.6g", compression=gzip)


def _warnings(runs: pd.DataFrame, views: dict[str | None, Dataset], results: Path) -> list[str]:
    selects = bool((runs["selection"].str.startswith("val") | (runs["settings"] != "")).any())
    notes = [
        f"With {holdout} held out: {note}" if holdout else note
        for holdout, view in views.items()
        for note in caveats.data_caveats(view, caveats.identical_rows(view, results), selects)
    ]
    if views and source_state(next(iter(views.values())).folder) == "changed":
        notes.append("Stale: the dataset's source has changed since it was packed")
    return [*notes, *caveats.selection_caveats(runs)]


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
