"""Look up the estimates that a table of scores shows, and word them as cells."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from sfp.report import notes, tidy
from sfp.report.notes import Experiments
from sfp.report.results import Results
from sfp.report.stats import Estimate
from sfp.report.tables.facts import FACTS, caveat_columns
from sfp.specs.table import Table

Row = dict[str, Any]  # by column
Rows = dict[tuple[str, str], Row]  # by method and group
AVERAGE = ""  # in place of an experiment's name: the mean over all that ran
AVERAGED_COLUMNS = (
    "channels_removed weights_removed split_precision split_recall removed_leaning smallest_group"
).split()


class Score(NamedTuple):
    """Which test score a column holds."""

    metric: str
    by: str = "all"
    group: str = "all"


class _Request(NamedTuple):
    """What `tidy.scores` was asked of one experiment."""

    experiment: str
    metric: str
    by: str
    baseline: str | None


class Scoreboard:
    """The test scores of a table's experiments, each computed once."""

    def __init__(self, table: Table, results: Experiments) -> None:
        self.table = table
        self.results = results
        self.ran = {name: each for name, each in results.items() if not each.left_out}
        self._rows: dict[_Request, Rows] = {}
        self._facts: dict[tuple[str, str], Row] = {}  # by experiment and method

    def rows(
        self,
        experiment: str,
        metric: str,
        by: str,
        baseline: str | None = None,
    ) -> Rows:
        """Return an experiment's rows of `tidy.scores`, by method and group."""
        request = _Request(experiment, metric, by, baseline)
        if request not in self._rows:
            self._compute(request)
        return self._rows[request]

    def _compute(self, request: _Request) -> None:
        """Score an experiment, and with it the others that will be asked the same: it is faster."""
        experiment, metric, by, baseline = request
        is_average = experiment == AVERAGE
        usual_baselines = (None, "ERM", self.table.baseline)
        is_asked_of_all = not is_average and baseline in usual_baselines
        sources = self.results if is_asked_of_all else self._sources(experiment)
        scores = tidy.scores(
            sources,
            methods=self.table.methods,
            metric=metric,
            by=by,
            baseline=baseline,
            average=is_average,
        )
        scored = [AVERAGE] if is_average else list(sources)
        for name in scored:
            self._rows[request._replace(experiment=name)] = {}
        for row in scores.to_dict("records"):
            own = request._replace(experiment=row["experiment"])
            rows = self._rows[own]
            rows[row["method"], row["group"]] = row

    def _sources(self, experiment: str) -> Experiments:
        """Return the experiments that a column draws on: one, or for the average all that ran."""
        if experiment == AVERAGE:
            return self.ran
        return {experiment: self.results[experiment]}

    def _row(
        self,
        experiment: str,
        method: str,
        score: Score,
        baseline: str | None,
    ) -> Row | None:
        """Return a score's row of `tidy.scores`; or None without the method or baseline."""
        if baseline and baseline not in tidy.methods_of(self._sources(experiment)):
            return None
        rows = self.rows(experiment, score.metric, score.by, baseline)
        return rows.get((method, score.group))

    def estimate(
        self,
        experiment: str,
        method: str,
        score: Score,
        baseline: str | None = None,
    ) -> Estimate | None:
        """Return a score or a paired gain; or None where the experiment cannot have it."""
        row = self._row(experiment, method, score, baseline)
        return None if row is None else Estimate.of_row(row)

    def cell(
        self,
        experiment: str,
        method: str,
        score: Score,
        baseline: str | None = None,
    ) -> str:
        """Return a score or a paired gain as text; or a blank where the experiment has none."""
        row = self._row(experiment, method, score, baseline)
        if row is None:
            return ""
        estimate = Estimate.of_row(row)
        digits = self.table.digits
        is_gain = baseline is not None
        if self.table.spread == "interval" or estimate.seeds < 2:
            return estimate.text(is_gain, digits)
        without_interval = estimate._replace(seeds=1)
        mean = without_interval.text(is_gain, digits)
        deviation = statistics.stdev(row["values"])
        return f"{mean} ± {deviation:.{digits}f}"

    def leaders(
        self,
        experiment: str,
        methods: Sequence[str],
        score: Score,
    ) -> list[str]:
        """Return the best method, and those whose paired interval against it is not below 0.

        A method that lacks a seed is neither, since the seeds that survived would flatter it.
        """
        means = {}
        for method in methods:
            estimate = self.estimate(experiment, method, score)
            if estimate and not math.isnan(estimate.mean):
                means[method] = estimate.mean
        sources = self._sources(experiment).values()
        whole = []
        for method in means:
            if all(_is_whole(each, method) for each in sources):
                whole.append(method)
        if len(means) < 2 or not whole:
            return []

        best = max(whole, key=means.__getitem__)
        leaders = []
        for method in whole:
            gain = self.estimate(experiment, method, score, best)
            is_behind = gain is not None and gain.interval[1] < 0
            if not is_behind:
                leaders.append(method)
        return leaders

    def record(self, experiment: str, method: str, score: Score) -> dict[str, Any]:
        """Return a score's row of the CSV."""
        record: dict[str, Any] = {
            "experiment": experiment,
            "method": method,
            "metric": score.metric,
        }
        estimate = self.estimate(experiment, method, score)
        record |= fields(estimate)
        if experiment == AVERAGE:
            record |= self.gains(experiment, method, score)
            record["experiment"] = "(average)"
            return record

        results = self.results[experiment]
        for status in ("diverged", "missing"):
            record[status] = results.count(method, status)
        record |= self.gains(experiment, method, score)
        key = (experiment, method)
        if key not in self._facts:
            self._facts[key] = _fact_columns(results, method)
        return record | self._facts[key]

    def gains(self, experiment: str, method: str, score: Score) -> dict[str, Any]:
        """Return the CSV's columns of the gain over ERM, and over any other baseline."""
        over_erm = self.estimate(experiment, method, score, "ERM")
        columns = fields(over_erm, "vs_erm_")
        if self.table.baseline != "ERM":
            gain = self.estimate(experiment, method, score, self.table.baseline)
            columns |= fields(gain, "vs_baseline_")
        return columns

    def explanations(self, has_gains: bool, has_bold: bool) -> list[str]:
        """Say what the cells hold."""
        sentences = ["Test data, in percent."]
        if self.table.spread == "sd":
            sentences.append(
                "Each mean has its standard deviation over seeds, which leaves out variation over "
                "the test images."
            )
        else:
            meaning = notes.interval_meaning(self.results, paired=has_gains)
            sentences.append(f"{meaning}.")
        if has_bold:
            sentences.append("Bold marks each method that cannot be told from the best.")
        if has_bold and self._some_method_lacks_a_seed():
            sentences.append("A method that lacks a seed is never bold.")
        return sentences

    def _some_method_lacks_a_seed(self) -> bool:
        for each in self.ran.values():
            for method in each.methods:
                if not _is_whole(each, method):
                    return True
        return False


def fields(estimate: Estimate | None, prefix: str = "") -> dict[str, Any]:
    """Return an estimate as columns of a CSV, which are blank if there is none."""
    return {prefix + name: getattr(estimate, name, None) for name in Estimate._fields}


def _fact_columns(results: Results, method: str) -> dict[str, Any]:
    """Return the CSV's columns that are the same for all of a method's scores."""
    columns: dict[str, Any] = {}
    for fact in ("selection", "group_labels"):
        columns[fact] = FACTS[fact].of(results, method)
    for column in AVERAGED_COLUMNS:
        by_seed = results.by_seed(method, column)
        columns[column] = by_seed.mean()
    return columns | caveat_columns(results, method)


def _is_whole(results: Results, method: str) -> bool:
    """Say whether none of a method's runs diverged or is missing."""
    diverged = results.count(method, "diverged")
    missing = results.count(method, "missing")
    return not diverged and not missing
