"""A study's summary: every run, every test figure, and the text that the terminal shows."""

import textwrap

import pandas as pd

from sfp.report import notes, tidy
from sfp.report.notes import NO_NAMES, Experiments
from sfp.report.results import COLUMNS, Results
from sfp.report.stats import Estimate
from sfp.report.tables.facts import FACTS, Facts, caveat_columns, marked_name
from sfp.specs.scoring import METRICS

SUMMARY_COLUMNS = (
    "experiment method selection metric mean ci_low ci_high seeds collapsed caveats total_ci_low "
    "total_ci_high search_points"
).split()
WIDTH = 100  # of the terminal
LONGEST_NAME = 30  # of a method that shares a line with its scores
# What gives way, in this order, where a line would be too long. summary.csv has every metric.
EXPENDABLE = ("train_weighted", "group_mean", "removed", "search", "worst_group")


def all_runs(results: Experiments) -> pd.DataFrame:
    """Return a row for each run of each experiment."""
    tables = []
    for name, each in results.items():
        if len(each.runs):
            tables.append(each.runs.assign(experiment=name))
    runs = pd.concat(tables or [pd.DataFrame()], ignore_index=True)
    return runs.reindex(columns=["experiment", *COLUMNS["runs"]])


def summary(results: Experiments) -> pd.DataFrame:
    """Return a row for each experiment, method and metric."""
    rows = []
    for name, each in results.items():
        scores = {}
        for metric in METRICS:
            found = tidy.scores({name: each}, metric=metric)
            scores[metric] = found.set_index("method")
        for method in each.methods:
            facts = {
                "experiment": name,
                "method": method,
                "selection": each.about["selection"],
            }
            facts |= caveat_columns(each, method)
            for metric, table in scores.items():
                estimate = Estimate.of_row(table.loc[method])
                row = facts | {"metric": metric}
                rows.append(row | estimate._asdict())
    return pd.DataFrame(rows, columns=SUMMARY_COLUMNS)


def summary_text(
    results: Experiments,
    scores: pd.DataFrame,
    rehearsal: bool = False,
) -> str:
    """Return the text for the terminal, from the experiments and their `summary`."""
    lines = []
    for name, each in results.items():
        if len(each.runs):
            own_scores = scores[scores["experiment"] == name]
            lines += _experiment_lines(name, each, own_scores)
            lines.append("")
    if not results:
        lines.append("No experiments.")

    sentences = [f"Test data, in percent. {notes.interval_meaning(results)}"]
    told = notes.told_note(results)
    if told:
        sentences.append(told)
    for note in notes.caveats(results, rehearsal=rehearsal):
        sentences.append(f"Caveat: {note}")
    for note in notes.advice(results):
        sentences.append(f"Advice: {note}")
    for sentence in sentences:
        lines += _wrapped(f"{sentence}.")
    return "\n".join(lines) + "\n"


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _experiment_lines(name: str, results: Results, scores: pd.DataFrame) -> list[str]:
    """Return a heading with what all of the methods share, and a line for each method."""
    alone = {name: results}
    facts = Facts(alone, methods=(), names=NO_NAMES, titles=NO_NAMES)
    columns: dict[str, list[str]] = {}
    for metric, rows in scores.groupby("metric", sort=False):
        has_scores = rows["mean"].notna().any()
        if metric == "accuracy" or has_scores:
            estimates = map(Estimate.of_row, rows.to_dict("records"))
            columns[str(metric)] = [estimate.text(digits=1) for estimate in estimates]

    shared = []
    for fact in ("seeds", "search", "selection", "removed"):
        values = [FACTS[fact].of(results, method) for method in results.methods]
        if facts.varies_by_method(fact):
            columns[fact] = values
        elif values[0]:
            shared.append(f"{fact}: {values[0]}")

    methods = [marked_name(method, alone, NO_NAMES) for method in results.methods]
    lines = _aligned(methods, columns)
    for column in EXPENDABLE:
        longest = max(map(len, lines))
        if longest > WIDTH:
            columns.pop(column, None)
            lines = _aligned(methods, columns)
    heading = f"{name} ({'; '.join(shared)})"
    return _wrapped(heading) + lines


def _aligned(methods: list[str], columns: dict[str, list[str]]) -> list[str]:
    """Lay out the columns under their headings. A very long name gets lines of its own."""
    names = ["method", *methods]
    lengths = map(len, names)
    name_width = max(length for length in lengths if length <= LONGEST_NAME)
    padded = []
    for heading, cells in columns.items():
        column = [heading, *cells]
        width = max(map(len, column))
        padded.append([cell.ljust(width) for cell in column])

    lines = []
    for name, *cells in zip(names, *padded, strict=True):
        if len(name) > LONGEST_NAME:
            lines += _wrapped(f"  {name}")
            name = ""
        line = "  ".join(["", name.ljust(name_width), *cells])
        lines.append(line.rstrip())
    return lines
