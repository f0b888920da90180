"""The compact table: a row for each method, a column for each experiment, and their average."""

import pandas as pd

from sfp.report import tidy
from sfp.report.notes import Experiments, Names
from sfp.report.tables.facts import Facts, marked_name, unique_titles
from sfp.report.tables.rendered import Rendered
from sfp.report.tables.scoreboard import AVERAGE, Score, Scoreboard
from sfp.report.tables.scores import group_sizes
from sfp.specs.scoring import METRICS
from sfp.specs.table import Table


def compact_table(table: Table, results: Experiments, names: Names) -> Rendered:
    """Make a table of the kind `compact`, as DomainBed prints. It has gains only if asked."""
    board = Scoreboard(table, results)
    (metric,) = table.shown_metrics
    score = Score(metric)
    methods = tidy.methods_of(results, table.methods)
    headings = _headings(table, board)

    shown_names = [marked_name(method, results, names) for method in methods]
    shown = pd.DataFrame({"Method": shown_names})
    records = []
    best = set()
    for experiment, heading in headings.items():
        shown[heading] = [board.cell(experiment, method, score) for method in methods]
        for method in board.leaders(experiment, methods, score):
            row = methods.index(method)
            best.add((row, heading))
        for method in methods:
            if board.estimate(experiment, method, score):
                records.append(board.record(experiment, method, score))

    has_gains = "gains" in table.columns
    if has_gains:
        last = list(headings)[-1]
        baseline = table.baseline
        baseline_name = names.get(baseline, baseline)
        heading = f"{headings[last]}, vs {baseline_name}"
        shown[heading] = [board.cell(last, method, score, baseline) for method in methods]

    facts = Facts(results, table.methods, names, table.experiments)
    metric_title = METRICS[metric].title.lower()
    shared = [f"Metric: {metric_title}.", *facts.for_caption()]
    explanations = board.explanations(has_gains, has_bold=bool(best))
    explanations += facts.explain_mark()
    if AVERAGE in headings:
        explanations += _about_the_average(board)
    if metric != "accuracy":
        explanations += group_sizes(results, table.experiments)
    numeric = frozenset(shown.columns.drop("Method"))
    return Rendered(
        numbers=pd.DataFrame(records),
        shown=shown,
        facts=shared,
        explanations=explanations,
        numeric=numeric,
        best=frozenset(best),
    )


def _headings(table: Table, board: Scoreboard) -> dict[str, str]:
    """Return the heading of each experiment's column, and of the average if there is one."""
    headings = unique_titles(board.results, table.experiments)
    if len(board.ran) > 1:
        headings[AVERAGE] = "Average"
    return headings


def _about_the_average(board: Scoreboard) -> list[str]:
    """Say so where the average is not simply that of a row's cells."""
    sentences = []
    if len(board.ran) < len(board.results):
        sentences.append("The average leaves out the experiments that were not run.")
    seeds = set()
    for each in board.ran.values():
        for method in each.methods:
            scores = each.by_seed(method, "accuracy").dropna()
            seeds.add(frozenset(scores.index))
    if len(seeds) > 1:
        sentences.append("A method's average is over the seeds that it has in every column.")
    return sentences
