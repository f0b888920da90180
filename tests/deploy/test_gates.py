"""`sfp evaluate` passes a model only on evidence."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sfp import UserError
from sfp.deploy.assumptions import check_answers
from sfp.deploy.readers.settings import ASSUMED, Settings
from tests.helpers import sfp_says

PASSED = 0
MISSED = 3
TOO_LITTLE_EVIDENCE = 4


@pytest.fixture
def table(tmp_path, monkeypatch):
    """Return 96 rows, in four even groups, that serve as the source and as perfect predictions."""
    monkeypatch.chdir(tmp_path)
    paths = [f"{number}.png" for number in range(96)]
    for path in paths:
        Path(path).write_text(path)  # a table's images are compared, but never decoded
    labels = ["cat", "dog"] * 48
    attributes = ["in", "in", "out", "out"] * 24
    return pd.DataFrame({"path": paths, "label": labels, "pred": labels, "attribute": attributes})


def judged(table, *flags):
    """Return the exit status and the figures."""
    table.to_csv("all.csv", index=False)
    status = PASSED
    try:
        sfp_says("evaluate", "all.csv", "all.csv", *flags, "--out", "scores.json")
    except SystemExit as stop:
        status = stop.code
    assert isinstance(status, int), status
    return status, json.loads(Path("scores.json").read_text())


def test_a_missed_threshold_exits_with_3_and_the_figures_are_still_written(table):
    table.loc[0:47:4, "pred"] = "dog"  # half of the cats indoors
    status, facts = judged(table, "--min-accuracy", 87.5, "--min-worst-group", 50)
    assert (status, facts["accuracy"], facts["worst_group"]) == (PASSED, 87.5, 50)
    status, facts = judged(table, "--min-worst-group", 51)
    assert (status, facts["missed"]) == (MISSED, ["worst_group"])


@pytest.mark.parametrize(("others", "last"), [("train", "test"), ("val", "test"), ("train", "val")])
def test_only_the_last_split_is_judged(table, others, last):
    table["split"] = [others] * 84 + [last] * 12
    table.loc[84:, "pred"] = ["dog", "cat"] * 6
    status, facts = judged(table, "--min-accuracy", 85)
    assert (status, facts["accuracy"], facts["images"], facts["split"]) == (MISSED, 0, 12, last)
    assert [row["accuracy"] for row in facts["by"]["split"]] == [100, 0]
    assert judged(table, "--min-accuracy", 85, "--split-map", f"{others}={last}")[0] == PASSED


def test_copies_of_training_images_are_not_judged(table):
    table["split"] = ["train"] * 48 + ["test"] * 48
    for number in range(36):
        Path(f"{48 + number}.png").write_text(f"{number}.png")
    table.loc[90:, "pred"] = ["dog", "cat"] * 3
    status, facts = judged(table, "--min-accuracy", 85)
    assert (status, facts["accuracy"], facts["images"]) == (MISSED, 50, 12)


def test_training_images_alone_are_no_evidence(table):
    status, facts = judged(table.assign(split="train"), "--min-accuracy", 85)
    assert status == TOO_LITTLE_EVIDENCE
    assert "all training images" in facts["too_little_evidence"][0]


def test_a_handful_of_images_or_of_subjects_is_no_evidence(table):
    assert judged(table[:12], "--min-accuracy", 90)[0] == PASSED
    assert judged(table[:11], "--min-accuracy", 90)[0] == TOO_LITTLE_EVIDENCE
    assert judged(table[:11], "--min-accuracy", 90, "--fewest-images", 11)[0] == PASSED
    assert judged(table[:11])[0] == PASSED
    five_subjects = table.assign(subject=np.arange(96) % 5)
    assert judged(five_subjects, "--min-accuracy", 90)[0] == TOO_LITTLE_EVIDENCE


def test_a_small_group_is_no_evidence_of_the_worst(table):
    table = table.drop(index=table.query("label == 'cat' and attribute == 'out'").index[2:])
    status, facts = judged(table, "--min-worst-group", 90)
    assert status == TOO_LITTLE_EVIDENCE
    assert "cat, out (2)" in facts["too_little_evidence"][0]


def test_a_missing_group_or_class_is_no_evidence_of_the_worst(table):
    is_cat = table["label"] == "cat"
    is_out = table["attribute"] == "out"
    for source, flags, missing in (
        (table[~(is_cat & is_out)], [], "cat, out"),
        (table.assign(split=np.where(is_out, "train", "test")), [], "cat, out; dog, out"),
        (table.assign(split=np.where(is_cat, "train", "test")), [], "of cat."),
        (table, ["--classes", "cat", "dog", "fox"], "of fox."),
    ):
        status, facts = judged(source, "--min-worst-group", 90, *flags)
        assert status == TOO_LITTLE_EVIDENCE
        assert missing in facts["too_little_evidence"][0]
        assert judged(source, "--min-worst-group", 90, *flags, "--fewest-images", 0)[0] == PASSED


def test_accuracy_needs_every_class_of_the_source_and_more_than_one(table):
    table.loc[:7, ["label", "pred"]] = "fox"
    lacks_foxes = table.assign(split=np.where(table["label"] == "fox", "train", "test"))
    for source in (lacks_foxes, table[table["label"] == "cat"]):
        assert judged(source, "--min-accuracy", 90)[0] == TOO_LITTLE_EVIDENCE
        assert judged(source, "--min-accuracy", 90, "--fewest-images", 0)[0] == PASSED


def test_the_only_label_is_not_taken_for_class_0(table):
    table[table["label"] == "dog"].assign(pred=0).to_csv("all.csv", index=False)
    with pytest.raises(SystemExit, match="from number 0 on"):
        sfp_says("evaluate", "all.csv", "all.csv")


def test_a_class_without_attributes_can_be_the_worst(table):
    table.loc[:7, ["label", "attribute"]] = ("fox", "")
    assert judged(table)[1]["worst_group"] == 0


def test_an_assumed_order_far_below_chance_is_refused_until_it_is_confirmed(table):
    table["pred"] = [1, 0] * 48
    table.to_csv("all.csv", index=False)
    with pytest.raises(SystemExit, match=r"add --classes dog cat\n.*add --classes cat dog"):
        sfp_says("evaluate", "all.csv", "all.csv")
    assert judged(table, "--classes", "dog", "cat")[1]["accuracy"] == 100
    assert judged(table, "--classes", "cat", "dog")[1]["accuracy"] == 0


def is_refused(predicted, labels):
    settings = Settings({})
    settings.add(ASSUMED, classes=sorted(set(labels)))
    try:
        check_answers(Path("model"), settings, predicted, labels)
    except UserError:
        return True
    return False


@pytest.mark.parametrize(("classes", "each"), [(2, 50), (10, 10), (100, 1)])
def test_a_poor_model_in_the_right_order_is_not_refused(classes, each):
    rng = np.random.RandomState(0)
    labels = np.repeat([f"c{number}" for number in range(classes)], each)
    for _ in range(20):
        guesses = np.where(rng.rand(len(labels)) < 0.2, labels, rng.permutation(labels))
        assert not is_refused(guesses, labels)


def test_two_swapped_classes_among_many_are_found():
    labels = np.repeat([f"c{number}" for number in range(100)], 10)
    swapped = pd.Series(labels).replace({"c3": "c70", "c70": "c3"}).to_numpy()
    assert is_refused(swapped, labels)
