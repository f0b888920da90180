"""The table of results: a row for each experiment and method, and a column for each score."""

from collections import defaultdict
from typing import NamedTuple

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
from sfp.report.tables.scoreboard import Row, Rows, Score, Scoreboard, fields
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


class _ShownRow(NamedTuple):
    """One row of the table, as people see it."""

    cells: dict[str, str]  # by heading
    bold: list[str]  # the headings of the cells to set in bold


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
        group_count = len(groups.get("group", ()))
        if table.by == "group" and group_count > MOST_PANELS:
            raise UserError(
                f"a table by group cannot be made from {name}, which has {group_count} "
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
        baseline_name = names.get(table.baseline, table.baseline)
        self.versus = f"vs {baseline_name}"

        names_no_metric = not table.metrics and table.metric is None
        is_default = names_no_metric and table.by == "all"
        self.adds_worst_group = is_default and any(map(_has_groups, results.values()))
        self.groups = self._groups()
        self.columns = self._columns()
        self.fact_columns = self._fact_columns()

    def _groups(self) -> list[str]:
        """Return the groups of `by` that the test images have, or else the held-out domains."""
        groups: list[str] = []
        if self.table.by != "all":
            for name in self.results:
                groups += [group for _, group in self._rows_by_group(name)]
        else:
            holdouts = [tuple(each.about["holdout"]) for each in self.results.values()]
            all_hold_out_alike = len(set(holdouts)) == 1
            if self.table.kind == "holdout" or all_hold_out_alike:
                for domains in holdouts:
                    groups += domains
        return list(dict.fromkeys(groups))

    def _rows_by_group(self, experiment: str) -> Rows:
        if not self.results[experiment].about["groups"]:  # it did not run
            return {}
        return self.board.rows(experiment, "accuracy", self.table.by)

    def _shown_groups(self) -> list[str]:
        """Return all of the groups; or of very many, those that the methods do worst on."""
        if self.table.by == "all" or len(self.groups) <= MOST_GROUPS:
            return self.groups
        rows: list[Row] = []
        for name in self.results:
            rows.extend(self._rows_by_group(name).values())
        by_group = pd.DataFrame(rows).groupby("group", sort=False)
        means = by_group["mean"].mean()
        worst_first = means.sort_values(kind="stable")
        return list(worst_first.index[:MOST_GROUPS])

    def _columns(self) -> list[Column]:
        metrics = self.table.shown_metrics
        columns = []
        for metric in metrics:
            prefix = f"{METRICS[metric].title}, " if len(metrics) > 1 else ""
            columns += self._group_columns(metric, prefix)
            columns += self._metric_columns(metric, prefix)
        if self.adds_worst_group:
            title = METRICS["worst_group"].title
            columns += self._metric_columns("worst_group", prefix=f"{title}, ")
        return columns

    def _group_columns(self, metric: str, prefix: str) -> list[Column]:
        """Return a metric's column for each shown group or held-out domain."""
        by = tidy.HOLDOUT if self.table.by == "all" else self.table.by
        columns = []
        taken = {*TAKEN_HEADINGS, self.versus}
        for group in self._shown_groups():
            heading = prefix + self.names.get(group, group)
            if heading in taken:  # as for a class that is called "Method"
                heading = f"{heading} [{by} {group}]"
            taken.add(heading)
            score = Score(metric, by, group)
            columns.append(Column(heading, score))
        return columns

    def _metric_columns(self, metric: str, prefix: str) -> list[Column]:
        """Return a metric's column over all test images, and that of its gain if it has one."""
        score = Score(metric)
        columns = [Column(METRICS[metric].title, score)]
        if self.shows_gains and self.table.by == "all":
            gain = Column(
                heading=prefix + self.versus,
                score=score,
                baseline=self.table.baseline,
            )
            columns.append(gain)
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
        titles = unique_titles(self.results, self.table.experiments)
        for name, title in titles.items():
            for row, bold in self._experiment_rows(name):
                for heading in bold:
                    best.add((len(rows), heading))
                rows.append({"Experiment": title} | row)

        numeric = [column.heading for column in self.columns]
        facts = [FACTS[fact].heading for fact in self.fact_columns]
        headings = ["Experiment", "Method", *numeric, *facts]
        shown = pd.DataFrame(rows, columns=headings)
        shown = without_blank_columns(shown)

        has_baseline = self.table.baseline in tidy.methods_of(self.results)
        has_gains = self.shows_gains and has_baseline
        explanations = self.board.explanations(has_gains, has_bold=bool(best))
        explanations += self.facts.explain_mark()
        explanations += self._group_notes()
        shared = self.facts.for_caption(self.fact_columns)
        if len(self.results) == 1 and rows:
            shown = shown.drop(columns="Experiment")
            only_title = rows[0]["Experiment"]
            shared.insert(0, f"Experiment: {only_title}.")
        numbers = self._numbers()
        return Rendered(
            numbers=numbers,
            shown=shown,
            facts=shared,
            explanations=explanations,
            numeric=frozenset(numeric),
            best=frozenset(best),
        )

    def _experiment_rows(self, name: str) -> list[_ShownRow]:
        """Return an experiment's rows: its methods, and then any rows of their gains."""
        results = self.results[name]
        if not len(results.runs):
            cells = {"Method": "all methods", self._first_heading(): "missing"}
            return [_ShownRow(cells, bold=[])]

        methods = shown_methods(results, self.table.methods)
        bold = self._bold_headings(name, methods)
        baseline = self.table.baseline
        is_by_group = self.table.by != "all"
        rows = []
        if self.shows_scores or not is_by_group:
            for method in methods:
                cells = self._method_row(name, method)
                rows.append(_ShownRow(cells, bold[method]))
        if self.shows_gains and is_by_group and baseline in results.methods:
            for method in methods:
                if method != baseline:
                    cells = self._gain_row(name, method)
                    rows.append(_ShownRow(cells, bold=[]))
        return rows

    def _first_heading(self) -> str:
        first_metric = self.table.shown_metrics[0]
        return METRICS[first_metric].title

    def _bold_headings(self, name: str, methods: list[str]) -> dict[str, list[str]]:
        """Return, for each method, the columns in which it cannot be told from the best."""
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
        for key in self.fact_columns:
            fact = FACTS[key]
            row[fact.heading] = fact.of(results, method)
        return row

    def _gain_row(self, name: str, method: str) -> dict[str, str]:
        results = self.results[name]
        baseline = self.table.baseline
        shown_name = marked_name(method, {name: results}, self.names)
        row = {"Method": f"{shown_name} {self.versus}"}
        for column in self.columns:
            row[column.heading] = self.board.cell(name, method, column.score, baseline)
        return row

    def _numbers(self) -> pd.DataFrame:
        """Return the CSV: a row for each experiment, method and metric, and each group of `by`."""
        records = []
        for name, results in self.results.items():
            for method in shown_methods(results, self.table.methods):
                for metric in self.table.shown_metrics:
                    if self.table.by == "all":
                        records.append(self._single_record(name, method, metric))
                    else:
                        records += self._records_by_group(name, method, metric)
        return pd.DataFrame(records)

    def _records_by_group(self, name: str, method: str, metric: str) -> list[Row]:
        """Return a method's CSV rows: one of all test images, and one for each group of `by`."""
        by = self.table.by
        whole = self.board.record(name, method, Score(metric))
        records = [whole | {"by": "all", "group": "all"}]
        for group in self.groups:
            score = Score(metric, by, group)
            estimate = self.board.estimate(name, method, score)
            if estimate:
                record = whole | fields(estimate)
                record |= self.board.gains(name, method, score)
                record |= {"by": by, "group": group}
                records.append(record)
        return records

    def _single_record(self, name: str, method: str, metric: str) -> Row:
        """Return a method's one CSV row, with any held-out domains and worst group as columns."""
        record = self.board.record(name, method, Score(metric))
        for domain in self.groups:
            score = Score(metric, tidy.HOLDOUT, domain)
            estimate = self.board.estimate(name, method, score)
            if estimate:
                record[f"holdout {domain}"] = estimate.mean
        if self.adds_worst_group:
            score = Score("worst_group")
            estimate = self.board.estimate(name, method, score)
            worst = fields(estimate)
            worst |= self.board.gains(name, method, score)
            for column, value in worst.items():
                record[f"worst_group_{column}"] = value
        return record

    def _group_notes(self) -> list[str]:
        """Say which groups are left out of the columns, and how small the groups are."""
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
    has_scores = results.chosen["worst_group"].notna().any()
    return is_finer and bool(has_scores)


def group_sizes(results: Experiments, titles: Names) -> list[str]:
    """Say how small the smallest test group is, and how many groups have no test image."""
    smallest = defaultdict(list)  # the experiments that have each size
    empty = []
    for name, title in unique_titles(results, titles).items():
        chosen = results[name].chosen
        sizes = chosen["smallest_group"]
        if sizes.notna().any():
            size = f"{sizes.min():,.0f}"
            smallest[size].append(title)
        empty_counts = chosen["empty_groups"]
        if (empty_counts > 0).any():
            empty.append(f"{empty_counts.max():.0f} in {title}")

    sentences = []
    if smallest:
        sentences.append(f"Images in the smallest test group: {by_holders(smallest)}.")
    if empty:
        sentences.append(f"Groups with no test image, which no metric counts: {'; '.join(empty)}.")
    return sentences
