"""Metrics, the choice among a sweep's points, and the caveats that `collect` records."""

import math

import pandas as pd
import pytest

import sfp
from sfp.planning import collapse
from sfp.report import card, searches, theory
from sfp.report.caveats import data_caveats, selection_caveats
from sfp.report.groupings import metrics
from sfp.report.units import identical_rows, joined
from sfp.specs.search import Range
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


def test_without_any_known_attribute_only_the_accuracy_is_known():
    found = metrics(COUNTS.assign(attribute=-1))
    assert found.pop("accuracy") == 90 and all(map(math.isnan, found.values()))


def sweep(**columns):
    """Return the runs of one method's sweep, with a point for each row of a seed."""
    defaults = {"method": "m", "holdout": "", "seed": 0, "status": "done", "val_loss": None}
    runs = pd.DataFrame(defaults | columns)
    points = runs.groupby("seed").cumcount()
    return runs.assign(settings=[f'{{"train.lr": {point + 1}}}' for point in points])


def test_a_sweep_is_decided_by_score_and_only_once_it_is_complete():
    runs = sweep(
        seed=[0, 0, 0, 1, 1, 2, 2],
        status=["done", "diverged", "done", "done", "missing", "diverged", "diverged"],
        score=[60, None, 70, 99, None, None, None],
        accuracy=[99, None, 1, 99, None, None, None],
    )
    assert searches.choose(runs) == [2, 4, 5]


def test_a_tie_goes_to_the_lowest_validation_loss_and_is_stated():
    runs = sweep(score=[80, 80, 70, 80], val_loss=[0.5, 0.3, 0.1, 0.4])
    assert searches.choose(runs) == [1]
    (caveat,) = searches.tie_caveats(searches.ties(runs, search_seed=None), once=False)
    assert caveat.endswith("the validation loss decided: m (up to 3 of 4 points)")


def test_only_the_searching_seed_of_a_single_search_can_tie():
    runs = sweep(seed=[1000, 1000, 0, 1], score=[80, 80, 70, 70])
    (tie,) = searches.ties(runs, search_seed=1000)
    assert tie.is_total
    assert searches.ties(runs.assign(score=[80, 81, 70, 70]), search_seed=1000) == []


def test_a_winner_at_the_edge_of_its_range_is_named():
    spaces = {"m": {"train.lr": Range(low=1, high=3)}}
    runs = sweep(score=[1, 2, 3])
    at_top = runs.assign(chosen=[False, False, True])
    assert searches.winners_at_edges(at_top, spaces) == ["m's train.lr (top)"]
    assert searches.winners_at_edges(runs.assign(chosen=[False, True, False]), spaces) == []


def test_the_simulated_gap_has_its_closed_form():
    """On orthogonal subspaces, a side's error shrinks by 1 - 0.1 x its share at each step."""
    gaps = theory.gap().groupby(["overlap", "x"])["value"].mean()
    assert gaps[1.0].abs().max() < 1e-12
    assert gaps[0.0].iloc[4] == pytest.approx(0.99**40 - 0.91**40, abs=0.06)


@pytest.mark.parametrize(("factor", "holds"), [(1, True), (-1, False), (3, False)])
def test_eq_26_needs_its_sign_and_its_slope(factor, holds):
    gaps = theory.gap()
    assert theory.gap_verdict(gaps.assign(value=factor * gaps["value"])).holds == holds


@pytest.mark.parametrize(
    ("accuracies", "loss", "why"),
    [([1, 0], 0.7, "at chance"), ([0.6, 0.6], 0.7, ""), ([0.9, 0.9], 8, "exploded loss")],
)
def test_collapse(accuracies, loss, why):
    assert collapse.judge(accuracies, loss) == why


def test_a_copy_joins_two_subjects_into_one_unit():
    assert joined([0, 1, 1, 2, 3], list("aabbc")).tolist() == [0, 0, 0, 0, 1]


def test_caveats_of_the_data(tmp_path):
    index = toy_index(train=12, held_out=6)
    index.loc[(index["split"] == "val") & (index["label"] == 1), "label"] = 0
    images = toy_images(index)
    images[18] = images[1]  # a test image
    images[3] = images[2]  # one in the other domain
    data = sfp.load_dataset(write_toy(tmp_path / "d", index, images))
    identical = identical_rows(data, tmp_path)

    absent, copies = data_caveats(data, identical, selects=True)
    assert absent.startswith("No validation image of b") and "1 of the 6 test images" in copies
    held_out = data_caveats(data.holding_out("e1"), identical, selects=False)
    assert "1 of the 12 test images" in held_out[0]


def test_copies_in_both_held_out_splits_are_one_caveat_and_are_on_the_card(tmp_path):
    index = toy_index(train=12, held_out=6)
    images = toy_images(index)
    images[18] = images[1]  # a test image
    images[12] = images[2]  # a validation image
    data = sfp.load_dataset(write_toy(tmp_path / "d", index, images))
    identical = identical_rows(data, tmp_path)

    (caveat,) = data_caveats(data, identical, selects=True)
    assert caveat.endswith("1 of the 6 test images, and 1 of the 6 validation images")
    described = card.describe(data, identical)
    assert described.notes[-1].startswith("2 images are in more than one split")
    listed = described.tables["Identical images in different splits"]
    copies = {row["rows of index.csv"] for row in listed}
    assert copies == {"1 (train), 18 (test)", "2 (train), 12 (val)"}


def test_caveats_of_a_selection():
    runs = pd.DataFrame({"method": ["DFR", "ERM"], "score": [None, 70], "selected_on": [0, 18]})
    runs = runs.assign(chosen=True, status="done", settings="{}", selection="last")
    blind, thin = selection_caveats(runs)
    assert "No validation score for DFR" in blind and "ERM rests on as few as 18" in thin
