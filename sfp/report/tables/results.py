"""The summary, and tables of results and of sweeps."""

from typing import Any, NamedTuple

import pandas as pd

from sfp.report.results import Results, seed_means, warnings_for
from sfp.report.stats import Estimate, estimate, paired
from sfp.specs.views import Table
from sfp.store.metrics import METRICS

BASELINE = "ERM"
METRIC_NAMES = {
    "accuracy": "Accuracy",
    "group_mean": "Group mean",
    "train_weighted": "Train-weighted",
    "worst_group": "Worst group",
}


class Rendered(NamedTuple):
    numbers: pd.DataFrame  # for the CSV
    shown: pd.DataFrame  # for people
    notes: list[str]


def summary(results: dict[str, Results]) -> pd.DataFrame:
    rows = [
        (name, method, each.about["selection"], metric, *estimate(each.by_seed(method, metric)))
        for name, each in results.items()
        for method in each.about["methods"]
        for metric in METRICS
    ]
    columns = ["experiment", "method", "selection", "metric", *Estimate._fields]
    return pd.DataFrame(rows, columns=columns)


def summary_text(results: dict[str, Results]) -> str:
    rows = [
        {"experiment": name, "method": method, "selection": each.about["selection"]}
        | {metric: estimate(each.by_seed(method, metric)).text() for metric in METRICS}
        | {"seeds": each.by_seed(method, "accuracy").count(), "removed": _removed(each, method)}
        for name, each in results.items()
        for method in each.about["methods"]
    ]
    table = pd.DataFrame(rows).to_string(index=False) if rows else "No experiments."
    notes = ["Test data, in percent, with 95% t-intervals over seeds.", *warnings_for(results)]
    return "\n".join([table, *notes, ""])


def results_table(table: Table, results: dict[str, Results]) -> Rendered:
    numbers, shown = [], []
    for name, each in results.items():
        baseline = each.by_seed(BASELINE, table.metric)
        for method in each.about["methods"]:
            if table.methods and method not in table.methods:
                continue
            values = each.by_seed(method, table.metric)
            score, gain = estimate(values), paired(values, baseline)
            compared = method != BASELINE and BASELINE in each.about["methods"]
            rows = each.chosen[each.chosen["method"] == method]
            labels = ", ".join(dict.fromkeys(filter(None, rows["group_labels"])))
            counts = {status: each.count(method, status) for status in ("diverged", "missing")}
            record: dict[str, Any] = {"experiment": name, "method": method, "metric": table.metric}
            record |= score._asdict() | counts
            record |= {
                f"vs_erm_{key}": v if compared else None for key, v in gain._asdict().items()
            }
            record |= {"selection": each.about["selection"], "group_labels": labels}
            for column in (
                "channels_removed",
                "weights_removed",
                "split_precision",
                "split_recall",
            ):
                record[column] = each.by_seed(method, column).mean()
            numbers.append(record)
            lost = "".join(f" ({count} {status})" for status, count in counts.items() if count)
            shown.append(
                {
                    "Experiment": table.experiments.get(name, name),
                    "Method": method,
                    METRIC_NAMES[table.metric]: score.text(),
                    "vs ERM": gain.text(signed=True) if compared else "",
                    "Seeds": f"{score.seeds}{lost}",
                    "Removed": _removed(each, method),
                    "Selection": each.about["selection"],
                    "Group labels": labels,
                }
            )
    notes = [
        "Test data, in percent, with 95% t-intervals over seeds; differences are paired by seed."
    ]
    notes += _group_notes(results) if table.metric != "accuracy" else []
    if any(each.runs["settings"].any() for each in results.values()):
        notes.append("Swept settings are chosen for each seed by the selection rule's score.")
    return Rendered(pd.DataFrame(numbers), pd.DataFrame(shown), notes)


def sweep_table(table: Table, results: dict[str, Results]) -> Rendered:
    """Selection scores alone, so that whoever tunes by this table sees no test figure."""
    numbers = []
    shown: dict[tuple[str, str], dict[str, str]] = {}
    for name, each in results.items():
        for (method, settings), runs in each.runs.groupby(["method", "settings"], sort=False):
            if table.methods and method not in table.methods:
                continue
            score = estimate(seed_means(runs, "score"))
            diverged = int((runs["status"] == "diverged").sum())
            keys = {"experiment": name, "method": method, "settings": settings}
            facts = {"selection": each.about["selection"], "diverged": diverged}
            numbers.append(keys | score._asdict() | facts)
            readable = settings[1:-1].replace('"', "")
            row = shown.setdefault((method, settings), {"Method": method, "Settings": readable})
            lost = f" ({diverged} diverged)" if diverged else ""
            row[table.experiments.get(name, name)] = score.text() + lost
    rules = ", ".join(dict.fromkeys(each.about["selection"] for each in results.values()))
    notes = [f"Scores under the selection rule ({rules}); under 'last', validation accuracy."]
    return Rendered(pd.DataFrame(numbers), pd.DataFrame(list(shown.values())).fillna(""), notes)


def _removed(results: Results, method: str) -> str:
    shares = {
        kind: results.by_seed(method, f"{kind}_removed").mean() for kind in ("channels", "weights")
    }
    return ", ".join(f"{share:.0f}% {kind}" for kind, share in shares.items() if share >= 0.5)


def _group_notes(results: dict[str, Results]) -> list[str]:
    empty = {name: each.chosen["empty_groups"].max() for name, each in results.items()}
    return [
        f"{name}: {count:.0f} groups are missing from the test data, and so from this metric."
        for name, count in empty.items()
        if count > 0
    ]
