"""The summary, and tables of results and of sweeps."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from sfp.report.results import TROUBLES, Results, seed_means, warnings_for
from sfp.report.stats import Estimate, estimate, paired
from sfp.specs.views import Table
from sfp.store.metrics import METRICS

Names = Mapping[str, str]
NO_NAMES: Names = {}
FACTS = ("Seeds", "Removed", "Selection", "Group labels")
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
    best: frozenset[tuple[int, str]] = frozenset()  # rows and columns of `shown`


def summary(results: dict[str, Results]) -> pd.DataFrame:
    rows = [
        (
            name,
            method,
            each.about["selection"],
            metric,
            *estimate(each.by_seed(method, metric)),
            *_caveat_columns(each, method).values(),
        )
        for name, each in results.items()
        for method in each.about["methods"]
        for metric in METRICS
    ]
    columns = [
        "experiment",
        "method",
        "selection",
        "metric",
        *Estimate._fields,
        "collapsed",
        "caveats",
    ]
    return pd.DataFrame(rows, columns=columns)


def summary_text(results: dict[str, Results]) -> str:
    rows = [
        {"experiment": name, "method": method, "selection": each.about["selection"]}
        | {metric: estimate(each.by_seed(method, metric)).text() for metric in METRICS}
        | {"seeds": _seeds(each, method), "removed": _removed(each, method)}
        for name, each in results.items()
        for method in each.about["methods"]
    ]
    table = pd.DataFrame(rows).to_string(index=False) if rows else "No experiments."
    notes = ["Test data, in percent, with 95% t-intervals over seeds.", *warnings_for(results)]
    return "\n".join([table, *notes, ""])


def results_table(table: Table, results: dict[str, Results], names: Names = NO_NAMES) -> Rendered:
    """`names` maps methods to what they are shown as."""
    metrics = table.metrics or (table.metric,)
    numbers, best = [], set()
    shown: list[dict[str, str]] = []
    holdouts = {tuple(each.about.get("holdout", ())) for each in results.values()}
    by_domain = table.kind == "holdout" or len(holdouts) == 1
    for name, each in results.items():
        methods = [m for m in each.about["methods"] if not table.methods or m in table.methods]
        scores: dict[str, dict[int, float]] = defaultdict(dict)
        for method in methods:
            row = {
                "Experiment": table.experiments.get(name, name),
                "Method": names.get(method, method),
            }
            for metric in metrics:
                label = METRIC_NAMES[metric]
                prefix = f"{label}, " if len(metrics) > 1 else ""
                record = _record(name, each, method, metric, table.baseline)
                domains = _by_domain(each, method, metric) if by_domain else {}
                record |= {f"holdout {key}": value.mean for key, value in domains.items()}
                numbers.append(record)
                columns = {f"{prefix}{key}": value for key, value in domains.items()}
                for column, score in (
                    columns | {label: estimate(each.by_seed(method, metric))}
                ).items():
                    row[column] = score.text(digits=table.digits)
                    scores[column][len(shown)] = round(score.mean, table.digits)
                gain = _gain(each, method, metric, table.baseline)
                versus = f"{prefix}vs {names.get(table.baseline, table.baseline)}"
                row[versus] = gain.text(True, table.digits) if gain else ""
            shown.append(row | _facts(each, method))
        for column, means in scores.items() if len(methods) > 1 else ():
            top = pd.Series(means).max()
            best |= {(line, column) for line, mean in means.items() if mean == top}
    notes = [
        "Test data, in percent, with 95% t-intervals over seeds; differences are paired by seed."
    ]
    notes += _group_notes(results) if set(metrics) != {"accuracy"} else []
    if any(each.runs["settings"].any() for each in results.values()):
        notes.append("Swept settings are chosen for each seed by the selection rule's score.")
    frame = pd.DataFrame(shown).fillna("")
    last = [column for column in FACTS if column in frame]
    frame = frame[[*frame.columns.drop(last), *last]]
    return Rendered(pd.DataFrame(numbers), without_empty_columns(frame), notes, frozenset(best))


def without_empty_columns(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, (table != "").any()]


def _record(name: str, results: Results, method: str, metric: str, baseline: str) -> dict[str, Any]:
    record: dict[str, Any] = {"experiment": name, "method": method, "metric": metric}
    record |= estimate(results.by_seed(method, metric))._asdict()
    record |= {status: results.count(method, status) for status in ("diverged", "missing")}
    for other in dict.fromkeys(("ERM", baseline)):
        gain, prefix = (
            _gain(results, method, metric, other),
            "erm" if other == "ERM" else "baseline",
        )
        record |= {f"vs_{prefix}_{key}": getattr(gain, key, None) for key in Estimate._fields}
    record |= {"selection": results.about["selection"], "group_labels": _labels(results, method)}
    for column in ("channels_removed", "weights_removed", "split_precision", "split_recall"):
        record[column] = results.by_seed(method, column).mean()
    return record | _caveat_columns(results, method)


def _caveat_columns(results: Results, method: str) -> dict[str, Any]:
    notes = warnings_for({"": results}, (method,))
    return {"collapsed": results.count(method, "collapsed"), "caveats": "; ".join(notes)}


def _gain(results: Results, method: str, metric: str, baseline: str) -> Estimate | None:
    if method == baseline or baseline not in results.about["methods"]:
        return None
    return paired(results.by_seed(method, metric), results.by_seed(baseline, metric))


def _by_domain(results: Results, method: str, metric: str) -> dict[str, Estimate]:
    runs = results.chosen[results.chosen["method"] == method]
    domains = results.about.get("holdout", ())
    return {domain: estimate(runs[metric][runs["holdout"] == domain]) for domain in domains}


def _facts(results: Results, method: str) -> dict[str, str]:
    facts = (
        _seeds(results, method),
        _removed(results, method),
        results.about["selection"],
        _labels(results, method),
    )
    return dict(zip(FACTS, facts, strict=True))


def _seeds(results: Results, method: str) -> str:
    counts = {status: results.count(method, status) for status in TROUBLES}
    troubles = "".join(f" ({count} {status})" for status, count in counts.items() if count)
    return f"{results.by_seed(method, 'accuracy').count()}{troubles}"


def _labels(results: Results, method: str) -> str:
    runs = results.chosen[results.chosen["method"] == method]
    return ", ".join(dict.fromkeys(filter(None, runs["group_labels"])))


def sweep_table(table: Table, results: dict[str, Results], names: Names = NO_NAMES) -> Rendered:
    """Selection scores alone, so that whoever tunes by this table sees no test figure."""
    numbers = []
    shown: dict[tuple[str, str], dict[str, str]] = {}
    for name, each in results.items():
        for (method, settings), runs in each.runs.groupby(["method", "settings"], sort=False):
            if table.methods and method not in table.methods:
                continue
            score = estimate(seed_means(runs, "score"))
            troubles = {
                "diverged": int((runs["status"] == "diverged").sum()),
                "collapsed": int((runs["collapsed"] != "").sum()),
            }
            keys = {"experiment": name, "method": method, "settings": settings}
            facts = {"selection": each.about["selection"]} | troubles
            numbers.append(keys | score._asdict() | facts)
            readable = settings[1:-1].replace('"', "")
            row = shown.setdefault(
                (method, settings), {"Method": names.get(method, method), "Settings": readable}
            )
            lost = "".join(f" ({count} {word})" for word, count in troubles.items() if count)
            row[table.experiments.get(name, name)] = score.text(digits=table.digits) + lost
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
