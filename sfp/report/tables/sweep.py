"""The table of a sweep: selection scores alone, so that whoever tunes by it sees no test figure."""

import json
from collections.abc import Iterator

import pandas as pd

from sfp.report.notes import Experiments, Names
from sfp.report.results import Results, seed_means
from sfp.report.stats import estimate
from sfp.report.tables.facts import Facts, in_brackets, unique_titles
from sfp.report.tables.rendered import Rendered, without_blank_columns
from sfp.specs.table import Table


def sweep_table(table: Table, results: Experiments, names: Names) -> Rendered:
    """Make a table with a row for each method and point, and a column for each experiment."""
    headings = unique_titles(results, table.experiments)
    records = []
    rows: dict[tuple[str, str], dict[str, str]] = {}
    for name, each in results.items():
        for method, settings, runs in _points(each, table):
            score = estimate(seed_means(runs, "score"))
            troubles = {
                "diverged": int((runs["status"] == "diverged").sum()),
                "collapsed": int((runs["collapsed"] != "").sum()),
            }
            keys = {"experiment": name, "method": method, "settings": settings}
            selection = {"selection": each.about["selection"]}
            records.append(keys | score._asdict() | selection | troubles)

            labels = {"Method": names.get(method, method), "Settings": _in_words(settings)}
            row = rows.setdefault((method, settings), labels)
            row[headings[name]] = score.text(digits=table.digits) + in_brackets(troubles)

    columns = ["Method", "Settings", *headings.values()]
    shown = without_blank_columns(pd.DataFrame(rows.values(), columns=columns))
    facts = Facts(results, table.methods, names, table.experiments)
    shared = facts.sentences(["search", "selection"])
    explanations = [
        "Scores under the selection rule, in percent; under 'last', validation accuracy.",
        "They only rank the points, so any 95% interval covers seeds alone.",
    ]
    numeric = frozenset(headings.values())
    return Rendered(pd.DataFrame(records), shown, shared, explanations, numeric)


def _points(results: Results, table: Table) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield each method and point, with the runs that tried it."""
    runs = results.runs
    if results.about["search_seed"] is not None:
        runs = runs[runs["seed"] == results.about["search_seed"]]
    for (method, settings), own in runs.groupby(["method", "settings"], sort=False):
        if not table.methods or method in table.methods:
            yield method, settings, own


def _in_words(settings: str) -> str:
    """Write a point's JSON as `train.lr: 0.1, train.l2: 0`."""
    point = json.loads(settings or "{}")
    values = {path: json.dumps(value).replace('"', "") for path, value in point.items()}
    return ", ".join(f"{path}: {value}" for path, value in values.items())
