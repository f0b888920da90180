"""TEMPORARY: the old names, until the study's output has moved to `tables.render`."""

from typing import Any, NamedTuple

from sfp.report.tables import render
from sfp.report.tables import summary as new

all_runs = new.all_runs
summary = new.summary


class Rendered(NamedTuple):
    numbers: Any
    shown: Any
    notes: Any
    best: Any


def summary_text(results: Any) -> str:
    return new.summary_text(results, summary(results))


def results_table(table: Any, results: Any, names: Any = None, **more: Any) -> Rendered:
    made = render(table, results, names or {}, **more)
    return Rendered(made.numbers, made.shown, made.facts + made.explanations, made.best)


sweep_table = results_table
