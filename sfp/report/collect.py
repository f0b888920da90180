"""Reduce an experiment's runs to the few small files that every figure and table is drawn from."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sfp.core.errors import first_few
from sfp.core.files import new_folder, write_json
from sfp.data.groups import metric_groups
from sfp.methods.base.needs import labels_used
from sfp.planning.composing import PARTS
from sfp.planning.plan import Plan
from sfp.planning.trials import Trial
from sfp.report import caveats, groupings, searches
from sfp.report.answers import write_answers
from sfp.report.bootstrap import TestSet
from sfp.report.results import COLUMNS, RUN_KEYS, About, about_of, file_of
from sfp.report.selected import Selected
from sfp.report.units import OVERLAP_KEYS, identical_rows, overlap_of_domains, units_of
from sfp.specs.run import RunSpec
from sfp.store.datasets import Dataset, load_dataset
from sfp.store.freshness import all_stages_finished, run_folder
from sfp.store.runs import load_run
from sfp.store.sources import source_state

_Values = dict[str, set[str]]  # that were tried, for each setting
PLAIN = {"erm", "dense"}  # the parts that a method has unless it names others


def collect_experiment(
    plan: Plan,
    study: str,
    name: str,
    out: Path | None = None,
) -> None:
    """Write an experiment's folder. Runs that have not finished are listed as missing.

    Each other rule that a figure or a table scores it under gets a folder within it.
    """
    datasets = _Datasets(plan.results)
    experiment = plan.experiment(study, name)
    out = out or plan.results / study / "experiments" / name
    with new_folder(out) as scratch:
        own = _Collection(plan, study, name, experiment.selection, datasets)
        own.write(scratch)
        for rule in plan.study(study).selections(name):
            other = _Collection(plan, study, name, rule, datasets)
            if experiment.search_seed is not None:  # that search is not decided anew
                other.ties = own.ties
            other.write(scratch / "selection" / rule)


class _View(NamedTuple):
    """What decides a run's splits: its dataset's folder, and the domain that it holds out."""

    data: str
    holdout: str | None

    @classmethod
    def of(cls, spec: RunSpec) -> "_View":
        return cls(spec.data, spec.holdout)


class _Datasets:
    """The datasets that are on disk, each opened once."""

    def __init__(self, results: Path) -> None:
        self.results = results
        self._views: dict[_View, Dataset] = {}
        self._units: dict[Path, np.ndarray] = {}

    def of(self, spec: RunSpec) -> Dataset | None:
        """Return a run's dataset, with any held-out domain as the test split."""
        key = _View.of(spec)
        folder = self.results / "data" / spec.data
        if key not in self._views and folder.exists():
            data = load_dataset(folder)
            self._views[key] = data.holding_out(spec.holdout)
        return self._views.get(key)

    def units(self, data: Dataset) -> np.ndarray:
        """Return the unit of each of a dataset's rows."""
        if data.folder not in self._units:
            identical = identical_rows(data, self.results)
            self._units[data.folder] = units_of(data, identical)
        return self._units[data.folder]


class _Chosen(NamedTuple):
    """A finished run that figures come from."""

    method: str
    selected: Selected

    def keys(self) -> dict[str, Any]:
        """Return the columns that name the run in each table."""
        return _keys(self.method, self.selected.run.spec)


def _keys(method: str, spec: RunSpec) -> dict[str, Any]:
    values = (method, spec.seed, spec.holdout or "")
    return dict(zip(RUN_KEYS, values, strict=True))


class _Collection:
    """One experiment's runs under one selection rule."""

    def __init__(
        self,
        plan: Plan,
        study: str,
        name: str,
        rule: str,
        datasets: _Datasets,
    ) -> None:
        self.plan = plan
        self.place = (study, name)
        self.experiment = plan.experiment(study, name)
        self.left_out = plan.why_left_out(study, name)
        self.rule = rule
        self.datasets = datasets
        self.finished: dict[str, Selected] = {}  # by the name of the run's folder
        self.views: dict[str | None, Dataset] = {}  # by held-out domain

        records = []
        if not self.left_out:
            for trial, spec, kind in plan.listed(study, name):
                records.append(self._record(trial, spec, kind))
        runs = pd.DataFrame(records, columns=COLUMNS["runs"])
        is_final = runs["seed"] != self.experiment.search_seed
        best_rows = searches.choose(runs[is_final])
        runs["chosen"] = runs.index.isin(best_rows)
        self.runs = runs
        self.ties = searches.ties(runs, self.experiment.search_seed)

        is_done = runs["status"] == "done"
        done = runs[runs["chosen"] & is_done]
        self.chosen: list[_Chosen] = []
        for method, run in zip(done["method"], done["run"], strict=True):
            selected = self.finished[run]
            self.chosen.append(_Chosen(method, selected))

    def _record(self, trial: Trial, spec: RunSpec, kind: str) -> dict[str, Any]:
        """Return a run's row of runs.csv, and keep the run if it has finished."""
        results = self.plan.results
        folder = run_folder(spec, results)
        record = _keys(trial.method, spec) | {
            "settings": json.dumps(trial.point) if trial.point else "",
            "selection": self.rule,
            "run": folder.name,
        }
        data = self.datasets.of(spec)
        if data:
            self.views.setdefault(spec.holdout, data)
        if not data or kind == "stand-in" or not all_stages_finished(spec, results):
            return record | {"status": "missing"}

        run = load_run(folder)
        selected = Selected(run, data, self.rule)
        self.finished[folder.name] = selected
        under_this_rule = spec.replace(selection=self.rule)
        labels = labels_used(under_this_rule, data, results)
        return selected.facts() | record | {"group_labels": labels}

    def write(self, out: Path) -> None:
        """Write all of the files into a folder."""
        write_json(out / "about.json", self._about())
        self.runs.to_csv(
            out / file_of("runs"),
            index=False,
            float_format="%.8g",
        )
        for name, table in self._tables().items():
            gzip = {"method": "gzip", "mtime": 0}  # so that the same numbers give the same bytes
            table.to_csv(
                out / file_of(name),
                index=False,
                float_format="%.6g",
                compression=gzip,
            )
        write_answers(self._test_sets(), out)

    def _about(self) -> About:
        """Return what about.json says: the set-up, the names of the groups and the caveats."""
        about = about_of(self.experiment, self.left_out)
        about["selection"] = self.rule
        if self.left_out:
            return about

        about["folder"] = self.plan.data_of(*self.place)
        trials = self.plan.trials(*self.place)
        about["settings"] = differing_settings(trials)
        about["sampled_curves"] = any(each.selected.has_sampled_curves for each in self.chosen)
        about["advice"] = list(self.plan.notes(*self.place))
        about["warnings"] = [
            *self._data_caveats(),
            *caveats.selection_caveats(self.runs),
            *self._other_rule_caveats(),
        ]
        self._describe_search(about)
        if self.views:
            data = next(iter(self.views.values()))
            about["groups"] = groupings.expected_groups(data.index, data.meta)
            of_views = []
            for view in self.views.values():
                of_views += view.meta.caveats
            about["caveats"] = list(dict.fromkeys(of_views))
        return about

    def _describe_search(self, about: About) -> None:
        """Add the search's length, its ties, and what is unequal or cut short about it."""
        search = self.experiment.search
        spaces = {}
        for method in about["methods"]:
            spaces[method] = self.plan.space(*self.place, method)
        tied = [tie.method for tie in self.ties if tie.is_total]
        ran_once = bool(search and search.once)

        about["search_length"] = search.length if search else 1.0
        about["tied"] = tied
        about["warnings"] += searches.optimiser_caveats(spaces)
        about["warnings"] += searches.tie_caveats(self.ties, once=ran_once)

        # Where all points tie, the place of the winner says nothing.
        decided = {method: space for method, space in spaces.items() if method not in tied}
        edges = searches.winners_at_edges(self.runs, decided)
        if edges:
            about["warnings"].append(searches.EDGE)
            about["advice"].append(f"Widen the searched range of {first_few(edges)}")

    def _data_caveats(self) -> list[str]:
        """Return the faults of the splits, under each held-out domain."""
        is_searched = (self.runs["settings"] != "").any()
        selects = bool(self.rule.startswith("val") or is_searched)
        notes = []
        for holdout, view in self.views.items():
            identical = identical_rows(view, self.plan.results)
            prefix = f"With {holdout} held out: " if holdout else ""
            for note in caveats.data_caveats(view, identical, selects):
                notes.append(prefix + note)
        folders = {view.folder for view in self.views.values()}
        if any(source_state(folder) == "changed" for folder in folders):
            notes.append("Stale: the dataset's source has changed since it was packed")
        return notes

    def _other_rule_caveats(self) -> list[str]:
        """Say what is lost if this rule is not the one that the runs trained under."""
        own = self.experiment.selection
        if self.rule == own:
            return []
        note = f"Trained under {own}: at other steps, differences are paired by seed alone"
        if self.experiment.search_seed is not None:
            note += f"; the search's winner stays that of {own}"
        return [note]

    def _tables(self) -> dict[str, pd.DataFrame]:
        """Return the curves, the trace, the channels and their sensitivity, by name."""
        names = [name for name in COLUMNS if name != "runs"]
        parts: dict[str, list[pd.DataFrame]] = {name: [] for name in names}
        has_channels = set()
        for each in self.chosen:
            selected = each.selected
            units = self.datasets.units(selected.data)
            tables = selected.over_training(units)
            # Channels do not correspond between seeds, so those of one run are kept.
            if each.method not in has_channels and selected.is_stored:
                tables |= selected.channels
                has_channels.add(each.method)
            for name, table in tables.items():
                named = table.assign(**each.keys())
                parts[name].append(named)

        whole = {}
        for name, found in parts.items():
            table = pd.concat(found) if found else pd.DataFrame()
            if name == "curves" and found and len(self.views) > 1:
                table = self._with_overlap(table)
            whole[name] = table.reindex(columns=COLUMNS[name])
        return whole

    def _with_overlap(self, curves: pd.DataFrame) -> pd.DataFrame:
        """Add how far the held-out domains share the units of each score."""
        views = list(self.views.values())
        units = self.datasets.units(views[0])
        overlaps = overlap_of_domains(views, units)
        curves = curves.merge(overlaps, how="left", on=OVERLAP_KEYS)
        # A metric can rest on any group, so it takes the most that any has.
        by_split = curves.groupby("split")
        most = by_split["overlap"].transform("max")
        overlap = curves["overlap"].fillna(most)
        return curves.assign(overlap=overlap)

    def _test_sets(self) -> list[list[TestSet]]:
        """Return each dataset's test sets, with the runs whose selected model was stored."""
        tested_alike: dict[_View, dict[str, Selected]] = defaultdict(dict)
        for _, selected in self.chosen:
            run = selected.run
            if selected.is_stored:
                view = _View.of(run.spec)
                tested_alike[view][run.folder.name] = selected

        by_dataset = defaultdict(list)
        for view, runs in tested_alike.items():
            test_set = self._test_set(runs)
            by_dataset[view.data].append(test_set)
        for test_sets in by_dataset.values():
            _renumber_units(test_sets)
        return list(by_dataset.values())

    def _test_set(self, runs: dict[str, Selected]) -> TestSet:
        """Gather the answers of runs on the same images, sorted by group to compress well."""
        any_run = next(iter(runs.values()))
        data = any_run.data
        rows = data.rows("test")
        codes = metric_groups(data.index.iloc[rows])
        order = codes.argsort(kind="stable")
        rows = rows[order]
        test = data.index.iloc[rows]

        answers = [each.test_answers()[order] for each in runs.values()]
        units = self.datasets.units(data)[rows]
        groups, shares = groupings.numbered_groups(test, data)
        breakdowns = {}
        for by, names in groupings.stored_groupings(data).items():
            if by != "all":
                breakdowns[by] = groupings.group_numbers(test, data, by, names)
        return TestSet(
            runs=list(runs),
            correct=np.array(answers),
            units=units,
            groups=groups,
            shares=shares,
            breakdowns=breakdowns,
        )


def _renumber_units(test_sets: list[TestSet]) -> None:
    """Number the units from 0 as they first appear, alike in all of one dataset's test sets."""
    units = np.concatenate([each.units for each in test_sets])
    known = pd.Index(units).unique()
    for test_set in test_sets:
        test_set.units = known.get_indexer(test_set.units)


def differing_settings(trials: list[Trial]) -> dict[str, dict[str, str]]:
    """Return each method's settings, but for those that all methods share."""
    tried = _values_tried(trials)
    differing = {}
    for method, settings in tried.items():
        own = {}
        for path, values in settings.items():
            is_shared = all(other.get(path) == values for other in tried.values())
            is_plain = bool(values & PLAIN)
            if not is_shared and not is_plain:
                own[path] = _values_in_words(values)
        differing[method] = own
    return differing


def _values_tried(trials: list[Trial]) -> dict[str, _Values]:
    """Return, for each method, the values that its trials gave to each setting."""
    tried: dict[str, _Values] = {}
    for trial in trials:
        own = tried.setdefault(trial.method, defaultdict(set))
        settings = _flat_settings(trial.runs[0])
        for path, value in settings.items():
            own[path].add(value)
    return tried


def _values_in_words(values: set[str]) -> str:
    """Return a setting's only value, or say how many were searched."""
    if len(values) > 1:
        return f"searched ({len(values)} values)"
    (only_value,) = values
    return only_value


def _flat_settings(spec: RunSpec) -> dict[str, str]:
    """Return a run's own settings as text, by paths such as `train.lr`."""
    dumped = spec.dump()
    parts = {part: dumped[part] for part in PARTS}
    flat = pd.json_normalize(parts).iloc[0]
    settings = {}
    for path, value in flat.items():
        if ".stages." not in path:
            settings[path] = str(value)
    return settings
