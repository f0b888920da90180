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
            has_diverged = runs["status"] == "diverged"
            has_collapsed = runs["collapsed"] != ""
            troubles = {
                "diverged": int(has_diverged.sum()),
                "collapsed": int(has_collapsed.sum()),
            }
            record = {
                "experiment": name,
                "method": method,
                "settings": settings,
                **score._asdict(),
                "selection": each.about["selection"],
                **troubles,
            }
            records.append(record)

            labels = {
                "Method": names.get(method, method),
                "Settings": _in_words(settings),
            }
            row = rows.setdefault((method, settings), labels)
            cell = score.text(digits=table.digits) + in_brackets(troubles)
            row[headings[name]] = cell

    columns = ["Method", "Settings", *headings.values()]
    cells = pd.DataFrame(rows.values(), columns=columns)
    shown = without_blank_columns(cells)
    facts = Facts(results, table.methods, names, table.experiments)
    shared = facts.sentences(["search", "selection"])
    explanations = [
        "Scores under the selection rule, in percent; under 'last', validation accuracy.",
        "They only rank the points, so any 95% interval covers seeds alone.",
    ]
    numeric = frozenset(headings.values())
    return Rendered(
        numbers=pd.DataFrame(records),
        shown=shown,
        facts=shared,
        explanations=explanations,
        numeric=numeric,
    )


def _points(results: Results, table: Table) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Yield each method and point, with the runs that tried it."""
    runs = results.runs
    search_seed = results.about["search_seed"]
    if search_seed is not None:
        runs = runs[runs["seed"] == search_seed]
    for (method, settings), own in runs.groupby(["method", "settings"], sort=False):
        if not table.methods or method in table.methods:
            yield method, settings, own


def _in_words(settings: str) -> str:
    """Write a point's JSON as `train.lr: 0.1, train.l2: 0`."""
    point = json.loads(settings or "{}")
    parts = []
    for path, value in point.items():
        text = json.dumps(value).replace('"', "")
        parts.append(f"{path}: {text}")
    return ", ".join(parts)
