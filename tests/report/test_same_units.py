"""Every figure, table and claim counts the same independent units.

Each case has a random number of test subjects, whose images a model gets all right or all wrong.
However often a subject appears, as copies, as other pictures or in other domains, an interval must
be about as wide as Wilson's for the subjects. The runs are real, and so is `collect`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import sfp
from sfp.report import notes, tables, tidy
from sfp.report.results import Results
from sfp.report.stats import wilson
from sfp.specs.table import Table
from tests.report.collected import TINY, plan_of, trained, write_cued

pytestmark = pytest.mark.slow

TESTED = ["A", "B", "C"]
TRAIN = TINY["train"] | {"steps": 32, "evaluations": 2}
EXPERIMENT = TINY | {"train": TRAIN}
STUDY = {
    "experiments": {
        "plain": EXPERIMENT | {"methods": ["ERM", "Balanced"]},
        "held": EXPERIMENT | {"holdout": TESTED, "selection": "last"},
        "sampled": EXPERIMENT | {"train": TRAIN | {"curve_images": 100_000}},
        "absent": EXPERIMENT | {"left_out": "too large"},
        "tied": EXPERIMENT
        | {
            "search": {"budget": 2, "once": True, "length": 0.5},
            "sweep": {"all": {"train.lr": {"low": 0.01, "high": 0.011}}},
        },
    },
    "tables": {"other": {"experiments": ["plain", "held"], "selection": "val_accuracy"}},
}
SCORED = ("plain", "held", "sampled")


@dataclass
class Case:
    subjects: pd.DataFrame  # with the group that each is in, for each `by`
    results: dict[str, Results]
    folder: object

    def wilson_width(self, by, group):
        """Return the width of Wilson's interval for the subjects of a group."""
        if by in ("all", "env", tidy.HOLDOUT):  # every subject is in every domain
            right = self.subjects["right"]
        else:
            right = self.subjects["right"][self.subjects[by] == group]
        low, high = wilson(right.sum(), len(right))
        return high - low

    def check(self, rows, by="all"):
        """Check the intervals of a figure's or a table's rows."""
        assert len(rows)
        for row in rows.to_dict("records"):
            width = row["total_ci_high"] - row["total_ci_low"]
            ratio = width / self.wilson_width(by, row.get("group"))
            assert 0.85 < ratio < 1.3, row


def random_subjects(rng):
    """Return test subjects, of whom 30% in each group look like the other class."""
    size = 10 * rng.integers(1, 3)
    cells = [(label, attribute) for label in (0, 1) for attribute in (0, 1)]
    subjects = pd.DataFrame(np.repeat(cells, size, axis=0), columns=["label", "attribute"])
    subjects["right"] = np.tile(np.arange(size) < 0.7 * size, len(cells))
    subjects["cue"] = subjects["label"].where(subjects["right"], 1 - subjects["label"])
    subjects["class"] = subjects["label"].map({0: "a", 1: "b"})
    subjects["group"] = subjects["class"] + ", " + subjects["attribute"].map({0: "x", 1: "y"})
    is_aligned = subjects["label"] == subjects["attribute"]
    subjects["side"] = is_aligned.map({True: "ID", False: "OOD"})
    subjects["class_ood"] = subjects["class"].where(~is_aligned)
    return subjects.assign(subject=subjects.index, split="test")


def index_of(subjects, repeats, as_copies):
    """Return rows in which each subject appears several times in each tested domain."""
    appearances = pd.DataFrame({"env": np.arange(len(TESTED)).repeat(repeats)})
    test = subjects[["label", "attribute", "cue", "subject", "split"]].merge(appearances, "cross")
    numbers = np.arange(100)
    train = pd.DataFrame({"label": numbers % 2, "cue": numbers % 2, "env": len(TESTED)})
    train["attribute"] = train["label"].where(numbers % 10 > 1, 1 - train["label"])
    train["subject"] = len(subjects) + numbers
    train["split"] = np.where(numbers < 60, "train", "val")

    index = pd.concat([test, train], ignore_index=True)
    if as_copies:
        return index.rename(columns={"subject": "picture"})
    return index.assign(picture=index.index, subject=index["subject"].astype(str))


@pytest.fixture(scope="module", params=[0, 1], ids=["subjects", "copies"])
def case(request, tmp_path_factory):
    rng = np.random.default_rng(request.param)
    subjects = random_subjects(rng)
    index = index_of(subjects, repeats=rng.integers(2, 6), as_copies=bool(request.param))
    plan = plan_of(tmp_path_factory.mktemp("units"), STUDY)
    data = plan.results / "data" / plan.data_folder("d")
    write_cued(data, index, envs=[*TESTED, "D"], attributes=["x", "y"], aligned=[0, 1])
    return Case(subjects, trained(plan), plan.results)


def scored(case):
    return {name: case.results[name] for name in SCORED}


GROUPINGS = ["all", "env", "class", "group", "side", "class_ood"]


@pytest.mark.parametrize("by", GROUPINGS)
def test_bars_and_curves(case, by):
    case.check(tidy.scores(scored(case), by=by), by)
    curves = tidy.curves(scored(case), by=by)
    case.check(curves[curves["x"] > 0], by)


def test_metrics_over_groups_and_cuts(case):
    for metric in ("group_mean", "train_weighted"):
        scores = tidy.scores(scored(case), metric=metric)
        curves = tidy.curves(scored(case), metric=metric)
        rows = pd.concat([scores, curves[curves["x"] > 0]])
        widths = (rows["high"] - rows["low"]) / case.wilson_width("all", "all")
        assert widths.between(0.85, 1.5).all()
    case.check(tidy.cuts(scored(case)))


def test_the_worst_group_is_never_surer_than_that_group(case):
    curves = tidy.curves(scored(case), metric="worst_group")
    rows = pd.concat([tidy.scores(scored(case), metric="worst_group"), curves[curves["x"] > 0]])
    assert (rows["high"] - rows["low"] > case.wilson_width("group", "a, x")).all()


def test_validation_images_that_every_held_out_domain_shares_count_once(case):
    rows = tidy.scores(scored(case), methods=["ERM"], splits=["val"])
    assert rows["low"].tolist() == pytest.approx([wilson(40, 40)[0]] * 3, abs=0.01)


def test_experiments_that_are_pooled_or_averaged(case):
    case.check(tidy.scores(scored(case), methods=["ERM"], pool=True))
    case.check(tables.render(Table(kind="compact", methods=["ERM"]), scored(case)).numbers)


@pytest.mark.parametrize("by", GROUPINGS)
def test_tables(case, by):
    numbers = tables.render(Table(by=by, metric="accuracy"), scored(case)).numbers
    if by != "all":
        numbers = numbers[numbers["by"] == by]
    case.check(numbers, by)


def test_a_table_under_another_rule(case):
    """Its steps are those of the stored models only by chance, so both ways are tried."""
    folders = case.folder / "s" / "experiments"
    results = {name: Results(folders / name / "selection/val_accuracy") for name in SCORED[:2]}
    case.check(tables.render(Table(), results).numbers)

    for name in results:
        results[name] = Results(results[name].folder)
        results[name].answers.test_sets.clear()  # as where no model of those steps was stored
    case.check(tables.render(Table(), results).numbers)
    case.check(tidy.scores({"held": results["held"]}, by=tidy.HOLDOUT))
    case.check(tidy.scores(results, by="class"), "class")


@pytest.mark.parametrize("experiments", [["plain"], ["held"], SCORED])
def test_claims(case, experiments):
    whole = {"text": "", "experiments": experiments, "method": "ERM", "paper": 70}
    of_class = whole | {"by": "class", "group": "a"}
    table = Table(kind="claims", claims=[whole, of_class])
    numbers = tables.render(table, scored(case)).numbers
    case.check(numbers[:1])
    case.check(numbers[1:].assign(group="a"), "class")


def test_one_score_has_one_interval_wherever_it_is_shown(case):
    results = {"plain": case.results["plain"]}
    claim = {"text": "", "experiments": ["plain"], "method": "ERM"}
    summary = sfp.load_study("s", case.folder).summary
    shown = [
        tidy.scores(results, ["ERM"]),
        tidy.curves(results, ["ERM"]).tail(1),
        tables.render(Table(methods=["ERM"]), results).numbers,
        tables.render(Table(kind="claims", claims=[claim]), results).numbers,
        summary.query("experiment == 'plain' and method == 'ERM' and metric == 'accuracy'"),
    ]
    ends = pd.concat(shown)[["mean", "total_ci_low", "total_ci_high"]]
    assert len(ends) == len(shown) and len(ends.round(3).drop_duplicates()) == 1


def test_methods_that_agree_on_every_image_differ_by_little(case):
    """Were the gain not paired by image, it would be less sure than either score."""
    (gain,) = tidy.scores({"e": case.results["plain"]}, baseline="ERM").to_dict("records")
    assert gain["mean"] == 0
    assert 0 < gain["high"] - gain["low"] < case.wilson_width("all", "all") / 2


def test_what_collect_says_of_a_tied_short_search_and_of_an_experiment_left_out(case):
    results = {name: case.results[name] for name in ("tied", "absent")}
    table = tables.render(Table(), results)
    assert "Search: 2 points, once, at 50% of the length, all tied." in table.facts
    assert table.caveats[0] == "Not run: absent (too large)."
    assert "and the first of them was kept: ERM (all 2 points)" in " ".join(table.caveats)
    assert not table.advice and not notes.stamps(results)

    tried = results["tied"].runs.query("seed == 1000")
    assert tried["accuracy"].isna().all() and tried["score"].notna().all()
