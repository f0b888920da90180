"""The table of results: a row for each experiment and method, and a column for each score."""

from collections import defaultdict
from typing import Any, NamedTuple

import pandas as pd

from sfp.core.errors import UserError
from sfp.report import tidy
from sfp.report.groupings import MOST_PANELS
from sfp.report.notes import Experiments, Names
from sfp.report.results import Results
from sfp.report.tables.facts import (
    FACTS,
    Facts,
    by_holders,
    marked_name,
    shown_methods,
    unique_titles,
)
from sfp.report.tables.rendered import Rendered, without_blank_columns
from sfp.report.tables.scoreboard import Score, Scoreboard, fields
from sfp.specs.scoring import METRICS
from sfp.specs.table import Table

MOST_GROUPS = 24  # columns; of more, the worst are shown
TAKEN_HEADINGS = {
    "Experiment",
    "Method",
    *(fact.heading for fact in FACTS.values()),
    *(metric.title for metric in METRICS.values()),
}


class Column(NamedTuple):
    """A column of scores, or of their gains over a baseline."""

    heading: str
    score: Score
    baseline: str | None = None


def scores_table(table: Table, results: Experiments, names: Names) -> Rendered:
    """Make a table of the kind `results` or `holdout`."""
    _check(table, results)
    return _ScoresTable(table, results, names).rendered()


def _check(table: Table, results: Experiments) -> None:
    """Refuse a table that would silently lack the columns that it asks for."""
    has_holdout = any(each.about["holdout"] for each in results.values())
    if table.kind == "holdout" and not has_holdout:
        raise UserError(
            f"a table of the kind holdout needs held-out domains, and {', '.join(results)} has "
            "none. For a column for each test environment, write `by: env` in place of the kind."
        )
    for name, each in results.items():
        groups = each.about["groups"]
        if groups and table.by not in groups:
            raise UserError(
                f"a table by {table.by} cannot be made from {name}, whose data allow: "
                f"{', '.join(groups)}."
            )
        if table.by == "group" and len(groups.get("group", ())) > MOST_PANELS:
            raise UserError(
                f"a table by group cannot be made from {name}, which has {len(groups['group'])} "
                f"groups; {MOST_PANELS} is the most. Choose another `by`."
            )


class _ScoresTable:
    """Builds the rows. With `by`, gains take rows of their own, since the columns are many."""

    def __init__(self, table: Table, results: Experiments, names: Names) -> None:
        self.table = table
        self.results = results
        self.names = names
        self.board = Scoreboard(table, results)
        self.facts = Facts(results, table.methods, names, table.experiments)
        self.shows_scores = not table.columns or "scores" in table.columns
        self.shows_gains = not table.columns or "gains" in table.columns
        self.versus = f"vs {names.get(table.baseline, table.baseline)}"

        is_default = not table.metrics and table.metric is None and table.by == "all"
        self.adds_worst_group = is_default and any(map(_has_groups, results.values()))
        self.groups = self._groups()
        self.columns = self._columns()
        self.fact_columns = self._fact_columns()

    def _groups(self) -> list[str]:
        """Return the groups of `by` that the test images have, or else the held-out domains."""
        if self.table.by != "all":
            keys = [key for name in self.results for key in self._rows_by_group(name)]
            return list(dict.fromkeys(group for _, group in keys))
        domains = {tuple(each.about["holdout"]) for each in self.results.values()}
        if self.table.kind == "holdout" or len(domains) == 1:
            listed = [each.about["holdout"] for each in self.results.values()]
            return list(dict.fromkeys(domain for own in listed for domain in own))
        return []

    def _rows_by_group(self, experiment: str) -> dict[tuple[str, str], Any]:
        if not self.results[experiment].about["groups"]:  # it did not run
            return {}
        return self.board.rows(experiment, "accuracy", self.table.by)

    def _shown_groups(self) -> list[str]:
        """Return all of the groups; or of very many, those that the methods do worst on."""
        if self.table.by == "all" or len(self.groups) <= MOST_GROUPS:
            return self.groups
        rows = [row for name in self.results for row in self._rows_by_group(name).values()]
        means = pd.DataFrame(rows).groupby("group", sort=False)["mean"].mean()
        return list(means.sort_values(kind="stable").index[:MOST_GROUPS])

    def _columns(self) -> list[Column]:
        metrics = self.table.shown_metrics
        columns = []
        for metric in metrics:
            prefix = f"{METRICS[metric].title}, " if len(metrics) > 1 else ""
            columns += self._group_columns(metric, prefix)
            columns += self._metric_columns(metric, prefix)
        if self.adds_worst_group:
            columns += self._metric_columns("worst_group", f"{METRICS['worst_group'].title}, ")
        return columns

    def _group_columns(self, metric: str, prefix: str) -> list[Column]:
        by = tidy.HOLDOUT if self.table.by == "all" else self.table.by
        columns = []
        taken = {*TAKEN_HEADINGS, self.versus}
        for group in self._shown_groups():
            heading = prefix + self.names.get(group, group)
            if heading in taken:  # as for a class that is called "Method"
                heading = f"{heading} [{by} {group}]"
            taken.add(heading)
            columns.append(Column(heading, Score(metric, by, group)))
        return columns

    def _metric_columns(self, metric: str, prefix: str) -> list[Column]:
        score = Score(metric)
        columns = [Column(METRICS[metric].title, score)]
        if self.shows_gains and self.table.by == "all":
            columns.append(Column(prefix + self.versus, score, self.table.baseline))
        return columns

    def _fact_columns(self) -> list[str]:
        """Return the facts that were asked for; by default, those in which methods differ."""
        if self.table.columns:
            return [fact for fact in self.table.columns if fact in FACTS]
        differing = [fact for fact in FACTS if self.facts.varies_by_method(fact)]
        return [fact for fact in differing if fact != "group_labels"]  # which the mark shows

    def rendered(self) -> Rendered:
        """Return the whole table."""
        rows: list[dict[str, str]] = []
        best = set()
        for name, title in unique_titles(self.results, self.table.experiments).items():
            for row, bold in self._experiment_rows(name):
                best |= {(len(rows), heading) for heading in bold}
                rows.append({"Experiment": title} | row)

        numeric = [column.heading for column in self.columns]
        facts = [FACTS[fact].heading for fact in self.fact_columns]
        shown = pd.DataFrame(rows, columns=["Experiment", "Method", *numeric, *facts])
        shown = without_blank_columns(shown)

        has_gains = self.shows_gains and self.table.baseline in tidy.methods_of(self.results)
        explanations = self.board.explanations(has_gains, has_bold=bool(best))
        explanations += self.facts.explain_mark()
        explanations += self._group_notes()
        shared = self.facts.for_caption(self.fact_columns)
        if len(self.results) == 1 and rows:
            shown = shown.drop(columns="Experiment")
            shared.insert(0, f"Experiment: {rows[0]['Experiment']}.")
        numbers = self._numbers()
        return Rendered(numbers, shown, shared, explanations, frozenset(numeric), frozenset(best))

    def _experiment_rows(self, name: str) -> list[tuple[dict[str, str], list[str]]]:
        """Return an experiment's rows, each with the headings of its cells that are bold."""
        results = self.results[name]
        if not len(results.runs):
            return [({"Method": "all methods", self._first_heading(): "missing"}, [])]

        methods = shown_methods(results, self.table.methods)
        bold = self._bold_headings(name, methods)
        rows = []
        if self.shows_scores or self.table.by == "all":
            rows += [(self._method_row(name, method), bold[method]) for method in methods]
        if self.shows_gains and self.table.by != "all" and self.table.baseline in results.methods:
            rivals = [method for method in methods if method != self.table.baseline]
            rows += [(self._gain_row(name, method), []) for method in rivals]
        return rows

    def _first_heading(self) -> str:
        return METRICS[self.table.shown_metrics[0]].title

    def _bold_headings(self, name: str, methods: list[str]) -> dict[str, list[str]]:
        headings = defaultdict(list)
        for column in self.columns:
            if self.shows_scores and not column.baseline:
                for method in self.board.leaders(name, methods, column.score):
                    headings[method].append(column.heading)
        return headings

    def _method_row(self, name: str, method: str) -> dict[str, str]:
        results = self.results[name]
        row = {"Method": marked_name(method, {name: results}, self.names)}
        for heading, score, baseline in self.columns:
            if baseline or self.shows_scores:
                row[heading] = self.board.cell(name, method, score, baseline)
        for fact in self.fact_columns:
            row[FACTS[fact].heading] = FACTS[fact].of(results, method)
        return row

    def _gain_row(self, name: str, method: str) -> dict[str, str]:
        shown_name = marked_name(method, {name: self.results[name]}, self.names)
        row = {"Method": f"{shown_name} {self.versus}"}
        for column in self.columns:
            row[column.heading] = self.board.cell(name, method, column.score, self.table.baseline)
        return row

    def _numbers(self) -> pd.DataFrame:
        """Return the CSV: a row for each experiment, method and metric, and each group of `by`."""
        records = []
        for name, results in self.results.items():
            for method in shown_methods(results, self.table.methods):
                for metric in self.table.shown_metrics:
                    records += self._records(name, method, metric)
        return pd.DataFrame(records)

    def _records(self, name: str, method: str, metric: str) -> list[dict[str, Any]]:
        whole = self.board.record(name, method, Score(metric))
        if self.table.by != "all":
            records = [whole | {"by": "all", "group": "all"}]
            for group in self.groups:
                score = Score(metric, self.table.by, group)
                estimate = self.board.estimate(name, method, score)
                if estimate:
                    own = fields(estimate) | self.board.gains(name, method, score)
                    records.append(whole | own | {"by": self.table.by, "group": group})
            return records

        for domain in self.groups:
            estimate = self.board.estimate(name, method, Score(metric, tidy.HOLDOUT, domain))
            if estimate:
                whole[f"holdout {domain}"] = estimate.mean
        if self.adds_worst_group:  # as columns, so that each method still has one row
            score = Score("worst_group")
            worst = fields(self.board.estimate(name, method, score))
            worst |= self.board.gains(name, method, score)
            whole |= {f"worst_group_{column}": value for column, value in worst.items()}
        return [whole]

    def _group_notes(self) -> list[str]:
        notes = []
        if self.table.by != "all" and len(self.groups) > MOST_GROUPS:
            notes.append(f"The {MOST_GROUPS} worst of {len(self.groups)}; the CSV has every one.")
        uses_groups = self.adds_worst_group or self.table.shown_metrics != ("accuracy",)
        if uses_groups or self.table.by == "group":
            notes += group_sizes(self.results, self.table.experiments)
        return notes


def _has_groups(results: Results) -> bool:
    """Say whether the test images fall into groups that are finer than their classes."""
    groups = results.about["groups"]
    is_finer = groups.get("group") != groups.get("class")
    return is_finer and bool(results.chosen["worst_group"].notna().any())


def group_sizes(results: Experiments, titles: Names) -> list[str]:
    """Say how small the smallest test group is, and how many groups have no test image."""
    smallest = defaultdict(list)  # the experiments that have each size
    empty = []
    for name, title in unique_titles(results, titles).items():
        chosen = results[name].chosen
        if chosen["smallest_group"].notna().any():
            smallest[f"{chosen['smallest_group'].min():,.0f}"].append(title)
        if (chosen["empty_groups"] > 0).any():
            empty.append(f"{chosen['empty_groups'].max():.0f} in {title}")

    sentences = []
    if smallest:
        sentences.append(f"Images in the smallest test group: {by_holders(smallest)}.")
    if empty:
        sentences.append(f"Groups with no test image, which no metric counts: {'; '.join(empty)}.")
    return sentences
