"""Verdicts on the paper's claims, from scores that can be checked by hand."""

import pandas as pd
import pytest

from sfp.report import tables
from sfp.report.results import Results
from sfp.report.tables.verdicts import judge
from sfp.specs.study import Experiment
from sfp.specs.table import Claim, Table
from tests.report.collected import written

GAIN = Claim(text="", experiments=["e"], baseline="ERM", paper=5)


def judged(folder, claim=GAIN, erm=(50, 50, 50), sfp=(54, 55, 56), **about):
    return judge(claim, {"e": written(folder, {"ERM": erm, "SFP": sfp}, **about)})


@pytest.mark.parametrize(
    ("sfp", "caveats", "verdict"),
    [
        ([54, 55, 56], [], "reproduced"),
        ([51, 51.1, 51.2], [], "not reproduced"),
        ([40, 55, 70], [], "inconclusive"),
        ([54, 55, 56], ["Miniature or altered data, not the published PACS"], "not run"),
        ([54, 55, 56], ["A subset of CelebA"], "reproduced"),
        ([54, 55, "missing"], [], "not run"),
        ([55], [], "not run"),
    ],
)
def test_verdicts(tmp_path, sfp, caveats, verdict):
    assert judged(tmp_path, sfp=sfp, caveats=caveats).word == verdict


@pytest.mark.parametrize(
    ("erm", "sfp", "verdict"),
    [
        ([50, 50, 50], [60, 60, "diverged"], "inconclusive"),
        ([50, 50, "diverged"], [40, 40, 40], "inconclusive"),
        ([50, 50, 50], [40, 40, "diverged"], "not reproduced"),
        ([50, 50, "diverged"], [60, 60, 60], "reproduced"),
    ],
)
def test_no_side_wins_on_the_strength_of_its_surviving_seeds(tmp_path, erm, sfp, verdict):
    found = judged(tmp_path, erm=erm, sfp=sfp)
    assert found.word == verdict and "1 diverged" in found.note


def test_a_claim_whose_experiment_did_not_run_says_why():
    left_out = Results.absent(Experiment(dataset="d", methods=["ERM", "SFP"]), "no COCO")
    found = judge(GAIN, {"e": left_out})
    assert (found.word, found.note) == ("not run", "no COCO")
    assert judge(GAIN, {}).word == "not run"


def test_a_misspelt_group_is_named(tmp_path):
    pd.DataFrame({"method": []}).to_csv(tmp_path / "curves.csv.gz", index=False)
    claim = GAIN.replace(group="blond,male")
    found = judged(tmp_path, claim, groups={"group": ["blond, male"]})
    assert found.word == "not run" and "did you mean 'blond, male'" in found.note


def test_a_claim_with_nothing_to_be_judged_by_is_inconclusive(tmp_path):
    assert judged(tmp_path, Claim(text="", experiments=["e"])).word == "inconclusive"


def test_a_claim_with_no_room_says_so(tmp_path):
    found = judged(tmp_path, erm=[97, 97], sfp=[98, 98.01])
    assert (found.word, found.note) == ("inconclusive", "no room: ERM has 97.0; a smaller gain")


def test_a_search_that_tied_everywhere_is_not_passed_off_as_tuning(tmp_path):
    assert "SFP is not tuned" in judged(tmp_path, tied=["SFP"]).note


def test_a_claim_on_saliency_counts_its_fall_and_says_so(tmp_path):
    rows = [("ERM", 0, 0.5), ("ERM", 1, 0.5), ("SFP", 0, 0.6), ("SFP", 1, 0.6)]
    trace = pd.DataFrame(rows, columns=["method", "seed", "value"])
    trace = trace.assign(selected=True, quantity="saliency", side="ID")
    trace.to_csv(tmp_path / "trace.csv.gz", index=False)
    found = judged(tmp_path, GAIN.replace(metric="saliency", paper=None))
    assert (found.ours.mean, found.word) == (pytest.approx(-10), "not reproduced")
    assert "below 0 is a rise" in found.note


def test_a_saliency_is_no_percentage_and_its_interval_may_pass_100(tmp_path):
    trace = pd.DataFrame({"method": "SFP", "seed": [0, 1], "value": 1.5})
    trace = trace.assign(selected=True, quantity="saliency", side="ID")
    trace.to_csv(tmp_path / "trace.csv.gz", index=False)
    claim = Claim(text="", experiments=["e"], metric="saliency")
    results = {"e": written(tmp_path, {"SFP": [50, 50]})}
    table = tables.render(Table(kind="claims", claims=[claim], digits=0), results)
    assert table.shown["Ours"].tolist() == ["150 [150, 150]"]


@pytest.mark.parametrize(
    ("sfp", "reason"),
    [
        ([51, 51.1, 51.2], "a smaller gain"),
        ([49.9, 50, 50.1], "the interval lies below the paper's figure"),
        ([40, 55, 70], "the interval includes 0"),
        ([45, 45.1, 45.2], "a loss"),
    ],
)
def test_a_verdict_gives_the_reason_that_decided_it(tmp_path, sfp, reason):
    assert judged(tmp_path, sfp=sfp).note == reason


def test_each_of_several_experiments_counts_as_one_seed(tmp_path):
    results = {
        name: written(tmp_path / name, {"ERM": [50, 50], "SFP": [49 + gain, 51 + gain]})
        for name, gain in {"a": 4, "b": 5, "c": 6}.items()
    }
    ours = judge(GAIN.replace(experiments=list(results)), results).ours
    assert (ours.mean, ours.seeds, ours.ci_high) == pytest.approx((5, 3, 5 + 2.484), abs=1e-3)


def test_a_claim_has_no_figure_until_each_of_its_experiments_is_stored(tmp_path):
    results = {name: written(tmp_path / name, {"ERM": [50, 50], "SFP": [60, 60]}) for name in "ab"}
    results["c"] = Results.absent(Experiment(dataset="digits", methods=["ERM", "SFP"]))
    found = judge(GAIN.replace(experiments=list(results)), results)
    assert (found.word, found.note, found.ours.seeds) == ("not run", "no results are stored", 0)


def test_a_verdict_says_whose_number_is_whose_and_all_are_tallied(tmp_path):
    results = {
        "e": written(tmp_path / "e", {"ERM": [50, 50], "SFP": [56, 56]}, selection="oracle"),
        "t": written(tmp_path / "t", {"ERM": [70, 70], "SFP": [68, 68]}),
    }
    claims = [GAIN.replace(tuned=["t"]), GAIN.replace(experiments=["absent"])]
    table = tables.render(Table(kind="claims", claims=claims, digits=0), results)

    published, tuned = table.claims[0].verdicts
    assert published.reading == (
        "In our runs SFP scores 56 and ERM 50: a difference of +6 [+6, +6]; the paper has +5"
    )
    assert published.setting == "2 seeds; selection: oracle; search: none"
    assert (tuned.word, tuned.note) == ("not reproduced", "a loss")
    assert table.tally == (
        "2 claims. Ours, with their recipe: 1 reproduced, 1 not run. "
        "Ours, equally tuned: 1 not reproduced."
    )
    assert "Selection: oracle (e); last (t)." in table.notes
    assert table.numbers["tuned_verdict"][0] == "not reproduced"


def test_a_rehearsal_judges_no_claim(tmp_path):
    results = {"e": written(tmp_path, {"ERM": [50, 50], "SFP": [56, 56]})}
    table = tables.render(Table(kind="claims", claims=[GAIN]), results, rehearsal=True)
    assert table.shown["Verdict"].tolist() == ["not run: a rehearsal"]
