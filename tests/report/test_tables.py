"""What each kind of table shows, from scores that can be checked by hand."""

import math
import os

import pandas as pd
import pytest
from pydantic import ValidationError

import sfp
from sfp.report import notes, tables
from sfp.report.results import Results
from sfp.report.tables.summary import summary, summary_text
from sfp.specs.study import Experiment
from sfp.specs.table import Table
from tests.report.collected import written

GROUPS = {"all": ["all"], "class": ["a", "b"], "group": ["a, x", "a, y", "b, x", "b, y"]}


def render(results, names=None, **settings):
    experiments = results if isinstance(results, dict) else {"e": results}
    return tables.render(Table(**settings), experiments, names or {})


def bold(table, column):
    return [table.shown["Method"][row] for row, heading in sorted(table.best) if heading == column]


def test_differences_are_paired_and_a_diverged_run_is_counted_not_averaged(tmp_path):
    table = render(written(tmp_path, {"ERM": [10, 50, 90], "SFP": [11, 51, "diverged"]}))
    row = table.shown.iloc[1]
    assert (row["vs ERM"], row["Seeds"]) == ("+1.00 [+1.00, +1.00]", "2 (1 diverged)")
    assert table.numbers.iloc[1][["mean", "seeds", "diverged"]].tolist() == [31, 2, 1]
    assert "Runs diverged and left out: SFP 1." in table.caveats


@pytest.mark.parametrize("status", ["diverged", "missing"])
@pytest.mark.parametrize("kind", ["results", "compact"])
def test_a_method_that_lacks_a_seed_is_never_bold_and_unseats_none(tmp_path, kind, status):
    scores = {"ERM": [60, 61, 62], "Worse": [50, 51, 52], "Shaky": [90, 91, status]}
    table = render(written(tmp_path, scores), kind=kind)
    assert bold(table, "Accuracy" if kind == "results" else "e") == ["ERM"]


def test_a_seed_counts_only_with_all_of_its_held_out_domains(tmp_path):
    scores = summary({"e": written(tmp_path, {"ERM": [10, 30, 99, "diverged"]}, ("a", "b"))})
    first_columns = "experiment method selection metric mean ci_low ci_high seeds".split()
    assert list(scores)[:8] == first_columns
    assert scores.iloc[0][["mean", "seeds"]].tolist() == [20, 1]
    assert math.isnan(scores["ci_low"][0])


def test_a_collapsed_seed_is_flagged_everywhere_and_stays_in_the_mean(tmp_path):
    results = {"e": written(tmp_path, {"ERM": [90, 90], "SFP": [89.9, 0.1]})}
    row = render(results).shown.iloc[1]
    assert (row["Accuracy"], row["Seeds"]) == ("45.00 [0.00, 100.00]", "2 (1 collapsed)")
    scores = summary(results)
    row = scores.query("method == 'SFP'").iloc[0]
    assert row["collapsed"] == 1 and "kept in the mean" in row["caveats"]
    assert "2 (1 collapsed)" in summary_text(results, scores)


def test_a_holdout_table_with_a_baseline_and_digits(tmp_path):
    results = written(tmp_path, {"IRM": [10, 30], "SFP": [20, 26]}, ("a", "b"))
    table = render(results, {"SFP": "Ours"}, baseline="IRM", digits=0)
    wanted = {"Method": "Ours", "a": "20", "b": "26", "Accuracy": "23", "vs IRM": "+3"}
    assert table.shown.iloc[1].to_dict() == wanted
    assert table.numbers["holdout b"].tolist() == [30, 26]
    assert len(table.best) == 6  # one seed tells no method from the best


def test_what_every_row_shares_is_in_the_caption(tmp_path):
    table = render(written(tmp_path, {"ERM": [1, 2], "SFP": [3, 4]}), experiments={"e": "Birds"})
    assert list(table.shown) == ["Method", "Accuracy", "vs ERM"]
    assert " ".join(table.facts) == (
        "Experiment: Birds. Seeds: 2. Search: none. Selection: last. Group labels: none."
    )


def test_a_fact_that_loses_its_column_is_still_stated(tmp_path):
    results = written(tmp_path, {"ERM": [1, 2, 3], "DRO": [1, 2, 3], "SFP": [3, 4, "diverged"]})
    table = render(results, columns=["gains", "selection"])
    assert list(table.shown) == ["Method", "vs ERM", "Selection"]
    assert "Seeds: 2 (1 diverged) (SFP); otherwise 3." in table.facts


def test_mean_and_standard_deviation(tmp_path):
    results = written(tmp_path, {"ERM": [10, 20, 30], "SFP": [12, 23, 34]})
    row = render(results, spread="sd", digits=1).shown.iloc[1]
    assert (row["Accuracy"], row["vs ERM"]) == ("23.0 ± 11.0", "+3.0 ± 1.0")


@pytest.fixture
def birds(tmp_path):
    """DRO loses 7 points of accuracy, and gains 7 on the worst group and on the class b."""
    columns = {
        "worst_group": {"ERM": 60, "DRO": 67},
        "group_labels": {"ERM": "none", "DRO": "attribute (train)"},
    }
    results = written(tmp_path, {"ERM": [90, 92], "DRO": [83, 85]}, columns=columns, groups=GROUPS)
    accuracies = {("ERM", "a"): 95, ("ERM", "b"): 70, ("DRO", "a"): 85, ("DRO", "b"): 77}
    rows = [
        {"method": method, "seed": seed, "group": group, "accuracy": accuracy + seed}
        for (method, group), accuracy in accuracies.items()
        for seed in (0, 1)
    ]
    curves = pd.DataFrame(rows).assign(split="test", by="class", selected=True)
    curves.to_csv(tmp_path / "curves.csv.gz", index=False)
    return results


def test_where_the_data_have_groups_the_worst_stands_beside_the_accuracy(birds):
    table = render(birds, digits=0)
    row = table.shown.iloc[1]
    assert (row["vs ERM"], row["Worst group, vs ERM"]) == ("-7 [-7, -7]", "+7 [+7, +7]")
    assert table.numbers["worst_group_mean"].tolist() == [60, 67]
    assert "Worst group" not in render(birds, metric="accuracy").shown


def test_a_method_that_was_told_the_groups_is_marked(birds):
    table = render(birds)
    assert table.shown["Method"].tolist() == ["ERM", "DRO†"]
    assert "† Told the groups: DRO read attribute (train)." in table.notes
    text = summary_text({"e": birds}, summary({"e": birds}))
    assert "  DRO† " in text and "† Told the groups" in text


def test_labels_that_selection_gives_to_all_mark_none(tmp_path):
    labels = {"ERM": "attribute (val)", "DRO": "attribute (train), attribute (val)"}
    results = written(
        tmp_path,
        {"ERM": [1], "DRO": [2]},
        columns={"group_labels": labels},
        selection="val_worst_group",
    )
    assert notes.told_groups({"e": results}) == {"DRO": "attribute (train)"}


def test_by_gives_a_column_for_each_group_and_paired_differences(birds):
    table = render(birds, {"a": "Method"}, by="class", digits=0)
    assert list(table.shown) == ["Method", "Method [class a]", "b", "Accuracy"]
    gains = ["DRO† vs ERM", "-10 [-10, -10]", "+7 [+7, +7]", "-7 [-7, -7]"]
    assert table.shown.iloc[2].tolist() == gains
    assert bold(table, "b") == ["DRO†"] and bold(table, "Accuracy") == ["ERM"]
    row = table.numbers.query("method == 'DRO' and group == 'b'").iloc[0]
    assert (row["mean"], row["vs_erm_mean"]) == (77.5, 7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"kind": "holdout"}, "write `by: env`"), ({"by": "env"}, "whose data allow: all, class")],
)
def test_a_table_never_silently_lacks_its_columns(birds, settings, message):
    with pytest.raises(sfp.UserError, match=message):
        render(birds, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"by": "class", "metric": "worst_group"},
        {"by": "class", "kind": "compact"},
        {"kind": "compact", "metrics": ["accuracy", "worst_group"]},
        {"kind": "sweep", "spread": "sd"},
        {"columns": ["seeds"]},
    ],
)
def test_settings_that_would_be_ignored_are_refused(settings):
    with pytest.raises(ValidationError):
        Table(**settings)


def test_the_compact_table_has_an_average_of_the_experiments_that_ran(tmp_path):
    results = {
        "pacs": written(tmp_path / "p", {"ERM": [10, 20], "SFP": [20, 30], "IRM": [5, 5]}),
        "vlcs": written(tmp_path / "v", {"ERM": [30, 60], "SFP": [50, 80]}),
        "home": Results.absent(Experiment(dataset="d", methods=["ERM", "SFP"]), "too large"),
    }
    table = render(results, kind="compact", spread="sd", digits=0, columns=["scores", "gains"])
    assert table.shown.to_numpy().tolist() == [
        ["ERM", "15 ± 7", "45 ± 21", "missing", "30 ± 14", ""],
        ["SFP", "25 ± 7", "65 ± 21", "missing", "45 ± 14", "+15 ± 0"],
        ["IRM", "5 ± 0", "", "", "missing", "missing"],
    ]
    assert bold(table, "Average") == ["SFP"]
    assert "Not run: home (too large)." in table.caveats


def test_an_experiment_that_is_left_out_is_missing_and_no_partial_study(tmp_path):
    experiment = Experiment(dataset="d", methods=["ERM", "SFP"])
    results = {"e": written(tmp_path, {"ERM": [1, 2]}), "out": Results.absent(experiment, "no GPU")}
    assert render(results).shown.iloc[-1].tolist() == ["out", "all methods", "missing"]
    assert summary(results)["caveats"].iloc[-1] == "Not run: no GPU"
    assert notes.stamps(results) == []
    assert notes.stamps({"unknown": Results.absent(experiment)}) == ["Partial study"]


def test_a_sweep_shows_selection_scores_and_no_test_figure(tmp_path):
    columns = {"score": {"ERM": 55}, "settings": {"ERM": '{"train.lr": 0.1}'}}
    table = render(written(tmp_path, {"ERM": [99]}, columns=columns), kind="sweep", digits=0)
    assert table.shown.to_numpy().tolist() == [["ERM", "train.lr: 0.1", "55"]]


def test_the_summary_fits_the_terminal(tmp_path):
    scores = {"ERM": [100, 100], "M" * 28: [10, "diverged"], "a long name " * 12: [0.5, 99]}
    metrics = ("group_mean", "train_weighted", "worst_group", "channels_removed")
    columns = {metric: dict.fromkeys(scores, 100) for metric in metrics}
    results = {"e": written(tmp_path, scores, columns=columns, warnings=["Long. " * 50])}
    lines = summary_text(results, summary(results)).splitlines()
    assert max(map(len, lines)) <= 100
    assert lines[1].split()[:2] == ["method", "accuracy"] and "worst_group" in lines[1]


def test_load_study_has_the_experiments_of_its_summary_and_any_collected_since(tmp_path):
    study = tmp_path / "s"
    names = ("removed", "007", "added")
    results = {name: written(study / "experiments" / name, {"ERM": [1]}) for name in names}
    tables.write_summary({"007": results["007"]}, study)
    os.utime(study / "experiments/removed/about.json", (0, 0))
    os.utime(study / "summary.csv", (1, 1))
    assert set(sfp.load_study("s", tmp_path).summary["experiment"]) == {"007", "added"}
