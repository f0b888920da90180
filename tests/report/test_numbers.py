import math

import pandas as pd
import pytest

import sfp
from sfp.core.files import write_json
from sfp.planning import status as collapse
from sfp.report import theory
from sfp.report.caveats import data_caveats, identical_rows, selection_caveats
from sfp.report.collect import choose
from sfp.report.groupings import metrics
from sfp.report.results import COLUMNS, Results, warnings_for
from sfp.report.stats import estimate, estimates, wilson
from sfp.report.tables import claims
from sfp.report.tables import results as tables
from sfp.specs.table import Claim, Table
from tests.helpers import toy_images, toy_index, write_toy

COUNTS = pd.DataFrame(
    {"label": [0, 0, 1], "attribute": [0, 1, 1], "count": [10, 2, 8], "correct": [9, 1, 8]}
)


def test_the_three_averages_and_the_worst_group():
    train = pd.DataFrame({"label": [0, 0, 0, 1], "attribute": [0, 0, 1, 1]})
    wanted = {
        "accuracy": 90,
        "group_mean": 80,
        "train_weighted": (90 + 90 + 50 + 100) / 4,
        "worst_group": 50,
    }
    assert metrics(COUNTS, train) == pytest.approx(wanted)


def test_an_empty_group_is_missing_and_never_zero():
    found = metrics(COUNTS, pd.DataFrame({"label": [0, 1], "attribute": [0, 0]}))
    assert found["worst_group"] == 50 and math.isnan(found["train_weighted"])
    assert estimate([math.nan]).text() == "missing"


def test_t_interval():
    half = 4.302653 / math.sqrt(3)
    assert estimate([1, 2, math.nan, 3])[:4] == pytest.approx((2, 2 - half, 2 + half, 3))
    table = estimates(pd.DataFrame({"key": list("aaab"), "value": [1, 2, 3, 7]}), ["key"])
    assert table.iloc[0, 1:5].tolist() == pytest.approx([2, 2 - half, 2 + half, 3])
    assert table.iloc[1][["ci_low", "ci_high"]].isna().all()
    assert estimate([7]).text() == "7.00"


def experiment(folder, caveats=(), holdouts=("",), **methods):
    """Each method has a value for each seed and held-out domain; a word is a status."""
    rows = [
        {
            "method": method,
            "seed": n // len(holdouts),
            "holdout": holdouts[n % len(holdouts)],
            "chosen": True,
        }
        | (
            {"status": value}
            if isinstance(value, str)
            else {"status": "done", "accuracy": value, "collapsed": "at chance" * (value == 0.1)}
        )
        for method, values in methods.items()
        for n, value in enumerate(values)
    ]
    about = {
        "format": 1,
        "holdout": list(filter(None, holdouts)),
        "methods": list(methods),
        "selection": "last",
        "caveats": list(caveats),
    }
    write_json(folder / "about.json", about)
    pd.DataFrame(rows, columns=COLUMNS["runs"]).to_csv(folder / "runs.csv", index=False)
    return {"e": Results(folder)}


def test_differences_are_paired_and_a_diverged_run_is_counted_not_averaged(tmp_path):
    results = experiment(tmp_path, ERM=[10, 50, 90], SFP=[11, 51, "diverged"])
    numbers, shown, *_ = tables.results_table(Table(), results)
    assert shown.iloc[1][["vs ERM", "Seeds"]].tolist() == ["+1.00 [+1.00, +1.00]", "2 (1 diverged)"]
    assert numbers.iloc[1][["mean", "seeds", "diverged"]].tolist() == [31, 2, 1]
    assert warnings_for(results)[1:] == ["Runs diverged and left out: SFP 1"]


def test_a_seed_counts_only_with_all_of_its_held_out_domains(tmp_path):
    results = experiment(tmp_path, holdouts=("a", "b"), ERM=[10, 30, 99, "diverged"])
    summary = tables.summary(results)
    assert (
        list(summary)[:8] == "experiment method selection metric mean ci_low ci_high seeds".split()
    )
    assert summary.iloc[0][["mean", "seeds"]].tolist() == [20, 1]
    assert math.isnan(summary["ci_low"][0])


def test_a_sweep_is_decided_by_score_and_only_once_it_is_complete():
    columns = {
        "seed": [0, 0, 0, 1, 1, 2, 2],
        "status": ["done", "diverged", "done", "done", "missing", "diverged", "diverged"],
        "score": [60, None, 70, 99, None, None, None],
        "accuracy": [99, None, 1, 99, None, None, None],
    }
    assert choose(pd.DataFrame(columns).assign(method="m", holdout="")) == [2, 4, 5]


@pytest.mark.parametrize(
    ("sfp", "caveats", "verdict"),
    [
        ([54, 55, 56], [], "reproduced"),
        ([51, 51.1, 51.2], [], "not reproduced"),
        ([40, 55, 70], [], "inconclusive"),
        ([54, 55, 56], ["Miniature"], "not run"),
        ([54, 55, "missing"], [], "not run"),
        ([55], [], "not run"),
    ],
)
def test_verdicts(tmp_path, sfp, caveats, verdict):
    claim = Claim(text="", experiments=["e"], baseline="ERM", paper=5)
    assert (
        claims.judge(claim, experiment(tmp_path, caveats, ERM=[50, 50, 50], SFP=sfp))[1] == verdict
    )
    assert claims.judge(claim, {})[1] == "not run"


def test_a_claim_with_nothing_to_be_judged_by_is_not_reproduced(tmp_path):
    found = claims.judge(Claim(text="", experiments=["e"]), experiment(tmp_path, SFP=[9, 10]))
    assert found[1] == "inconclusive"


def test_a_claim_names_its_selection_rule(tmp_path):
    results = experiment(tmp_path, ERM=[50, 50], SFP=[60, 60])
    results["e"].about["selection"] = "oracle"
    table = Table(kind="claims", claims=[Claim(text="", experiments=["e"], baseline="ERM")])
    assert claims.claims_table(table, results, "").shown["Selection"].tolist() == ["oracle"]


def test_the_simulated_gap_has_its_closed_form():
    """On orthogonal subspaces, a side's error shrinks by 1 - 0.1 x its share at each step."""
    gaps = theory.gap().groupby(["overlap", "x"])["value"].mean()
    assert gaps[1.0].abs().max() < 1e-12
    assert gaps[0.0].iloc[4] == pytest.approx(0.99**40 - 0.91**40, abs=0.06)


def test_a_claim_with_no_room_says_so(tmp_path):
    claim = Claim(text="", experiments=["e"], baseline="ERM", paper=5)
    found = claims.judge(claim, experiment(tmp_path, ERM=[97, 97], SFP=[98, 98.01]))
    assert found[1:] == ("inconclusive", "no room: ERM has 97.0; a smaller gain")


def test_a_claim_on_saliency_counts_its_fall_and_says_so(tmp_path):
    results = experiment(tmp_path, ERM=[50, 50], SFP=[50, 50])
    rows = [("ERM", 0, 0.5), ("ERM", 1, 0.5), ("SFP", 0, 0.6), ("SFP", 1, 0.6)]
    trace = pd.DataFrame(rows, columns=["method", "seed", "value"])
    trace = trace.assign(selected=True, quantity="saliency", side="ID")
    trace.to_csv(tmp_path / "trace.csv.gz", index=False)
    claim = Claim(text="", experiments=["e"], baseline="ERM", metric="saliency")
    ours, verdict, note = claims.judge(claim, results)
    assert (ours.mean, verdict) == (pytest.approx(-10), "not reproduced")
    assert "below 0 is a rise" in note


@pytest.mark.parametrize(("factor", "holds"), [(1, True), (-1, False), (3, False)])
def test_eq_26_needs_its_sign_and_its_slope(factor, holds):
    gaps = theory.gap()
    assert theory.gap_verdict(gaps.assign(value=factor * gaps["value"]))[1] == holds


def test_a_collapsed_seed_is_flagged_everywhere_and_stays_in_the_mean(tmp_path):
    results = experiment(tmp_path, ERM=[90, 90], SFP=[89.9, 0.1])
    assert tables.results_table(Table(), results).shown.iloc[1][["Accuracy", "Seeds"]].tolist() == [
        "45.00 [0.00, 100.00]",
        "2 (1 collapsed)",
    ]
    row = tables.summary(results).query("method == 'SFP'").iloc[0]
    assert row["collapsed"] == 1 and "kept in the mean" in row["caveats"]
    assert "2 (1 collapsed)" in tables.summary_text(results)


@pytest.mark.parametrize(
    ("accuracies", "loss", "why"),
    [([1, 0], 0.7, "at chance"), ([0.6, 0.6], 0.7, ""), ([0.9, 0.9], 8, "exploded loss")],
)
def test_collapse(accuracies, loss, why):
    assert collapse.judge(accuracies, loss) == why


def test_a_holdout_table_with_a_baseline_and_digits(tmp_path):
    results = experiment(tmp_path, holdouts=("a", "b"), IRM=[10, 30], SFP=[20, 26])
    _, shown, _, best = tables.results_table(
        Table(baseline="IRM", digits=0), results, {"SFP": "Ours"}
    )
    assert shown.iloc[1].to_dict() == {
        "Experiment": "e",
        "Method": "Ours",
        "a": "20",
        "b": "26",
        "Accuracy": "23",
        "vs IRM": "+3",
        "Seeds": "1",
        "Search": "none",
        "Selection": "last",
    }
    assert len(best) == 6  # one seed tells no method from the best


def test_wilsons_interval():
    assert wilson(8, 10) == pytest.approx((49.02, 94.33), abs=0.01)


def test_caveats_of_the_data(tmp_path):
    index = toy_index(train=12, held_out=6)
    index.loc[(index["split"] == "val") & (index["label"] == 1), "label"] = 0
    images = toy_images(index)
    images[18], images[3] = images[1], images[2]  # a test image; and one in the other domain
    data = sfp.load_dataset(write_toy(tmp_path / "d", index, images))
    identical = identical_rows(data, tmp_path)
    absent, copies = data_caveats(data, identical, selects=True)
    assert absent.startswith("No validation image of b") and "1 of the 6 test images" in copies
    assert "1 of the 12 test images" in data_caveats(data.holding_out("e1"), identical, False)[0]


def test_caveats_of_a_selection():
    runs = pd.DataFrame({"method": ["DFR", "ERM"], "score": [None, 70], "selected_on": [0, 18]})
    blind, thin = selection_caveats(
        runs.assign(chosen=True, status="done", settings="{}", selection="last")
    )
    assert "No validation score for DFR" in blind and "ERM rests on as few as 18" in thin
