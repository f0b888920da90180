"""The summary, and tables of results and of sweeps."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from sfp.report.results import TROUBLES, Results, interval_note, seed_means, warnings_for
from sfp.report.stats import Estimate, estimate
from sfp.specs.scoring import METRICS
from sfp.specs.table import Table

Names = Mapping[str, str]
NO_NAMES: Names = {}
FACTS = ("Seeds", "Removed", "Search", "Selection", "Group labels")
AVERAGED = (
    "channels_removed weights_removed split_precision split_recall removed_leaning smallest_group"
).split()
SUMMARY = (
    "experiment method selection metric mean ci_low ci_high seeds collapsed caveats total_ci_low "
    "total_ci_high search_points"
).split()


class Rendered(NamedTuple):
    numbers: pd.DataFrame  # for the CSV
    shown: pd.DataFrame  # for people
    notes: list[str]
    best: frozenset[tuple[int, str]] = frozenset()  # rows and columns of `shown`


def all_runs(results: dict[str, Results]) -> pd.DataFrame:
    runs = {name: each.runs for name, each in results.items()} or {"": pd.DataFrame()}
    return pd.concat(runs, names=["experiment"]).reset_index(0).reset_index(drop=True)


def summary(results: dict[str, Results]) -> pd.DataFrame:
    rows = []
    for name, each in results.items():
        for method in each.methods:
            facts = {"experiment": name, "method": method, "selection": each.about["selection"]}
            facts |= _caveat_columns(each, method)
            rows += [facts | {"metric": m} | each.estimate(method, m)._asdict() for m in METRICS]
    return pd.DataFrame(rows, columns=SUMMARY)


def summary_text(results: dict[str, Results]) -> str:
    rows = [
        {"experiment": name, "method": method, "selection": each.about["selection"]}
        | {metric: each.estimate(method, metric).text(digits=1) for metric in METRICS}
        | {fact.lower(): _facts(each, method)[fact] for fact in ("Seeds", "Search", "Removed")}
        for name, each in results.items()
        for method in each.methods
    ]
    table = pd.DataFrame(rows).to_string(index=False) if rows else "No experiments."
    caveats = [f"Caveat: {note}." for note in warnings_for(results)]
    heading = f"Test data, in percent, with {interval_note(results)}."
    return "\n".join([table, heading, *caveats, ""])


def results_table(table: Table, results: dict[str, Results], names: Names = NO_NAMES) -> Rendered:
    """`names` maps methods to what they are shown as."""
    metrics = table.metrics or (table.metric,)
    numbers, best = list[dict[str, Any]](), set()
    shown: list[dict[str, str]] = []
    holdouts = {tuple(each.about.get("holdout", ())) for each in results.values()}
    by_domain = table.kind == "holdout" or len(holdouts) == 1
    for name, each in results.items():
        methods = [m for m in each.methods if not table.methods or m in table.methods]
        title = table.experiments.get(name, name)
        domains = each.about.get("holdout", ()) * by_domain
        rows = {m: {"Experiment": title, "Method": names.get(m, m)} for m in methods}
        records = {
            (m, metric): _record(name, each, m, metric, table.baseline)
            for m in methods
            for metric in metrics
        }
        for metric in metrics:
            prefix = f"{METRICS[metric].title}, " if len(metrics) > 1 else ""
            for holdout in (*domains, None):
                column = METRICS[metric].title if holdout is None else prefix + holdout
                scores = {m: each.estimate(m, metric, holdout=holdout) for m in methods}
                for method, score in scores.items():
                    rows[method][column] = score.text(digits=table.digits)
                    records[method, metric] |= {f"holdout {holdout}": score.mean} if holdout else {}
                leaders = _level_with_best(each, scores, metric, holdout)
                best |= {(len(shown) + methods.index(method), column) for method in leaders}
            for method in methods:
                gain = _gain(each, method, metric, table.baseline)
                versus = f"{prefix}vs {names.get(table.baseline, table.baseline)}"
                rows[method][versus] = gain.text(True, table.digits) if gain else ""
        numbers += records.values()
        shown += [rows[method] | _facts(each, method) for method in methods]
    notes = [f"Test data, in percent, with {interval_note(results)}. Differences are paired."]
    notes += ["Bold marks each method that cannot be told from the best."] * bool(best)
    frame = pd.DataFrame(shown).fillna("")
    last = [column for column in FACTS if column in frame]
    frame = without_empty_columns(frame[[*frame.columns.drop(last), *last]])
    notes += _group_notes(results, metrics)
    return Rendered(pd.DataFrame(numbers), frame, notes, frozenset(best))


def _level_with_best(
    results: Results, scores: dict[str, Estimate], metric: str, holdout: str | None
) -> list[str]:
    """The best method, and those whose paired interval against it does not lie below 0."""
    scored = [method for method in scores if scores[method].seeds]
    if len(scored) < 2:
        return []
    top = max(scored, key=lambda method: scores[method].mean)
    return [m for m in scored if not results.estimate(m, metric, top, holdout).interval[1] < 0]


def search_of(results: Results, method: str) -> str:
    points, once = results.budget(method), results.about.get("search_seed") is not None
    return "none" if points < 2 else f"{points} points, {'once' if once else 'each seed'}"


def without_empty_columns(table: pd.DataFrame) -> pd.DataFrame:
    return table.loc[:, (table != "").any()]


def _record(name: str, results: Results, method: str, metric: str, baseline: str) -> dict[str, Any]:
    record: dict[str, Any] = {"experiment": name, "method": method, "metric": metric}
    record |= results.estimate(method, metric)._asdict()
    record |= {status: results.count(method, status) for status in ("diverged", "missing")}
    for other in dict.fromkeys(("ERM", baseline)):
        gain = _gain(results, method, metric, other)
        prefix = "erm" if other == "ERM" else "baseline"
        record |= {f"vs_{prefix}_{key}": getattr(gain, key, None) for key in Estimate._fields}
    record["selection"] = results.about["selection"]
    record["group_labels"] = _facts(results, method)["Group labels"]
    record |= {column: results.by_seed(method, column).mean() for column in AVERAGED}
    return record | _caveat_columns(results, method)


def _caveat_columns(results: Results, method: str) -> dict[str, Any]:
    notes = warnings_for({"": results}, (method,))
    return {
        "collapsed": results.count(method, "collapsed"),
        "caveats": "; ".join(notes),
        "search_points": results.budget(method),
    }


def _gain(results: Results, method: str, metric: str, baseline: str) -> Estimate | None:
    if method == baseline or baseline not in results.methods:
        return None
    return results.estimate(method, metric, baseline)


def _facts(results: Results, method: str) -> dict[str, str]:
    counts = {status: results.count(method, status) for status in TROUBLES}
    cut = {of: results.by_seed(method, f"{of}_removed").mean() for of in ("channels", "weights")}
    labels = results.chosen["group_labels"][results.chosen["method"] == method]
    return {
        "Seeds": f"{results.by_seed(method, 'accuracy').count()}{_in_brackets(counts)}",
        "Removed": ", ".join(f"{share:.0f}% {kind}" for kind, share in cut.items() if share >= 0.5),
        "Search": search_of(results, method),
        "Selection": results.about["selection"],
        "Group labels": ", ".join(dict.fromkeys(filter(None, labels))),
    }


def _in_brackets(counts: dict[str, int]) -> str:
    return "".join(f" ({count} {word})" for word, count in counts.items() if count)


def sweep_table(table: Table, results: dict[str, Results], names: Names = NO_NAMES) -> Rendered:
    """Selection scores alone, so that whoever tunes by this table sees no test figure."""
    numbers = []
    shown: dict[tuple[str, str], dict[str, str]] = {}
    for name, each in results.items():
        searched = each.runs[each.runs["seed"] == each.about.get("search_seed")]
        tried = searched if len(searched) else each.runs
        for (method, settings), runs in tried.groupby(["method", "settings"], sort=False):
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
            labels = {"Method": names.get(method, method), "Settings": readable}
            row = shown.setdefault((method, settings), labels)
            cell = score.text(digits=table.digits) + _in_brackets(troubles)
            row[table.experiments.get(name, name)] = cell
    rules = ", ".join(dict.fromkeys(each.about["selection"] for each in results.values()))
    notes = [f"Scores under the selection rule ({rules}); under 'last', validation accuracy."]
    return Rendered(pd.DataFrame(numbers), pd.DataFrame(list(shown.values())).fillna(""), notes)


def _group_notes(results: dict[str, Results], metrics: tuple[str, ...]) -> list[str]:
    smallest = {name: each.chosen["smallest_group"].min() for name, each in results.items()}
    sizes = [f"{size:,.0f} in {name}" for name, size in smallest.items() if pd.notna(size)]
    empty = {name: each.chosen["empty_groups"].max() for name, each in results.items()}
    return [f"Images in the smallest test group: {', '.join(sizes)}."] * bool(sizes) + [
        f"{name}: {count:.0f} groups are missing from the test data, and so from this metric."
        for name, count in empty.items()
        if count > 0 and set(metrics) != {"accuracy"}
    ]
