import math

import pandas as pd
import pytest

from sfp.core.files import write_json
from sfp.report import theory
from sfp.report.collect import choose
from sfp.report.results import COLUMNS, Results, warnings_for
from sfp.report.stats import estimate, estimates
from sfp.report.tables import claims
from sfp.report.tables import results as tables
from sfp.specs.views import Claim, Table
from sfp.store.metrics import metrics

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
    assert estimate([1, 2, math.nan, 3]) == pytest.approx((2, 2 - half, 2 + half, 3))
    table = estimates(pd.DataFrame({"key": list("aaab"), "value": [1, 2, 3, 7]}), ["key"])
    assert table.iloc[0, 1:].tolist() == pytest.approx([2, 2 - half, 2 + half, 3])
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
        | ({"status": value} if isinstance(value, str) else {"status": "done", "accuracy": value})
        for method, values in methods.items()
        for n, value in enumerate(values)
    ]
    about = {"format": 1, "methods": list(methods), "selection": "last", "caveats": list(caveats)}
    write_json(folder / "about.json", about)
    pd.DataFrame(rows, columns=COLUMNS["runs"]).to_csv(folder / "runs.csv", index=False)
    return {"e": Results(folder)}


def test_differences_are_paired_and_a_diverged_run_is_counted_not_averaged(tmp_path):
    results = experiment(tmp_path, ERM=[10, 50, 90], SFP=[11, 51, "diverged"])
    numbers, shown, _ = tables.results_table(Table(), results)
    assert shown.iloc[1][["vs ERM", "Seeds"]].tolist() == ["+1.00 ± 0.00", "2 (1 diverged)"]
    assert numbers.iloc[1][["mean", "seeds", "diverged"]].tolist() == [31, 2, 1]
    assert warnings_for(results) == ["Runs diverged and left out: SFP 1"]


def test_a_seed_counts_only_with_all_of_its_held_out_domains(tmp_path):
    results = experiment(tmp_path, holdouts=("a", "b"), ERM=[10, 30, 99, "diverged"])
    summary = tables.summary(results)
    assert list(summary) == "experiment method selection metric mean ci_low ci_high seeds".split()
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
        ([40, 55, 70], [], "not reproduced"),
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
