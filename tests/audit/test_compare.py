"""`sfp compare`: seeded simulations of its verdict, its gate, and its files."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.compare import verdicts
from sfp.audit.changes import measure_changes
from sfp.core.files import read_json
from tests.audit.planted import BY_OLD_CAMERA, NOTHING, NUMBERS, predictions, status_of, variant


@pytest.fixture
def gate(source, offline, tmp_path):
    """Gate a new model against an old one, by their errors. Returns the status and the facts."""

    def gate(old_errors, new_errors, *flags, manifest=source):
        old = predictions(source, old_errors, tmp_path / "old.csv")
        new = predictions(source, new_errors, tmp_path / "new.csv")
        out = ["--out", tmp_path / "out", "--fail-if-worse"]
        status = status_of("compare", old, new, manifest, *out, *offline, *flags)
        return status, read_json(tmp_path / "out/compare.json")

    return gate


def test_equal_models_are_seldom_told_apart():
    assert verdicts(planted=False, trials=20).count("undecided") >= 19


def test_a_loss_on_one_group_is_found_although_accuracy_rises():
    found = verdicts(planted=True, trials=10)
    assert set(found) <= {"mixed", "worse"} and found.count("mixed") > 5


def test_an_interval_by_hand_in_which_copies_count_once():
    """Of 98 images 9 break. With one imagined change each way, that is 10 and 1 of 100."""
    images = pd.DataFrame({"label": "a", "unit": range(98), "old": True, "new": np.arange(98) > 8})
    margin = 2.3263 * np.sqrt(10 + 1 - 9**2 / 100)  # at 2%, since there are two looks
    for each in (images, pd.concat([images] * 3, ignore_index=True)):
        look = measure_changes(each).overall
        assert (look.ci_low, look.ci_high) == pytest.approx((-9 - margin, -9 + margin), abs=1e-3)


@pytest.mark.parametrize("count", [1, 3, 12, 40])
@pytest.mark.parametrize("is_gain", [True, False])
def test_an_interval_holds_the_change_that_was_measured(count, is_gain):
    images = pd.DataFrame({"label": "a", "unit": range(count), "old": not is_gain, "new": is_gain})
    look = measure_changes(images).overall
    assert abs(look.difference) == 100
    assert look.ci_low <= look.difference <= look.ci_high


def test_the_report_leads_with_what_got_worse_and_lists_it(gate, source, tmp_path):
    status, facts = gate(NOTHING, BY_OLD_CAMERA)
    assert (status, facts["verdict"], facts["gate"]) == (3, "worse", "failed")
    assert facts["overall"]["difference"] == -20
    assert (facts["overall"]["broken"], facts["overall"]["mended"]) == (48, 0)
    assert facts["summary"][1].startswith("Worse on slice 1 of the new model")

    page = (tmp_path / "out/report.html").read_text()
    assert "<dog>" not in page and "old: cat" in page and "new: &lt;dog&gt;" in page
    changes = pd.read_csv(tmp_path / "out/changes.csv")
    assert set(changes["path"]) == set(pd.read_csv(source)["path"][BY_OLD_CAMERA])
    assert set(changes["change"]) == {"broken"} and changes["old"].equals(changes["label"])

    status, facts = gate(BY_OLD_CAMERA, NOTHING)
    assert (status, facts["verdict"]) == (0, "better")


def test_usual_images_that_break_are_not_hidden_by_a_mended_slice(gate):
    broken = ~BY_OLD_CAMERA & (np.random.RandomState(0).rand(len(NUMBERS)) < 0.08)
    status, facts = gate(BY_OLD_CAMERA, broken)
    assert (status, facts["verdict"]) == (3, "mixed")
    (worse,) = [look for look in facts["looks"] if look["finding"] == "worse"]
    assert (worse["kind"], worse["broken"], worse["mended"]) == ("outside", broken.sum(), 0)


def test_a_slice_of_the_new_model_does_not_take_broken_images_out_of_the_count(gate):
    is_dog = NUMBERS % 2 == 1
    _, facts = gate(BY_OLD_CAMERA & is_dog, BY_OLD_CAMERA & ~is_dog)
    looks = {look["name"]: look for look in facts["looks"]}
    assert "slice 1 of the new model, mostly cat" in looks
    assert looks["the images outside the old model's slices"]["broken"] == 24


def test_the_same_model_passes(gate):
    status, facts = gate(BY_OLD_CAMERA, BY_OLD_CAMERA)
    assert (status, facts["verdict"], facts["gate"]) == (0, "undecided", "passed")


def test_a_total_fall_on_a_handful_of_images_is_no_pass(gate, source):
    handful = variant(source, "handful", NUMBERS < 4)
    for flags in ([], ["--fewest-images", 0]):
        status, facts = gate(
            NOTHING, ~NOTHING, "--classes", "cat", "<dog>", *flags, manifest=handful
        )
        assert status in (3, 4) and facts["gate"] != "passed"


def test_a_fall_that_cannot_be_ruled_out_is_too_little_evidence(gate, source):
    manifest = variant(source, "by_camera", attribute=np.where(BY_OLD_CAMERA, "old", "new"))
    four_of_a_group = np.isin(NUMBERS, [0, 10, 20, 30])
    status, facts = gate(NOTHING, four_of_a_group, manifest=manifest)
    assert (status, facts["verdict"]) == (4, "undecided")
    assert "cannot be ruled out on cat, old (-16.7)" in facts["summary"][2]
    assert gate(NOTHING, four_of_a_group, "--tolerance", 50, manifest=manifest)[0] == 0


def test_training_images_are_not_counted(gate, source):
    is_test = NUMBERS >= 160
    manifest = variant(source, "split", split=np.where(is_test, "test", "train"))
    status, facts = gate(~is_test & BY_OLD_CAMERA, is_test & (NUMBERS % 3 == 0), manifest=manifest)
    assert (status, facts["verdict"], facts["overall"]["images"]) == (3, "worse", 80)
    assert gate(NOTHING, NOTHING, manifest=variant(source, "trained", split="train"))[0] == 4


def test_a_source_that_lacks_a_group_is_too_little_evidence(gate, source):
    attributes = np.where(BY_OLD_CAMERA & (NUMBERS % 2 == 0), "old", "new")
    status, facts = gate(
        NOTHING, NOTHING, manifest=variant(source, "lacking", attribute=attributes)
    )
    assert status == 4 and "no image is of <dog>, old" in facts["summary"][2]


def test_a_fall_is_not_a_rise_under_a_wrong_class_order(source, offline, tmp_path):
    table = pd.read_csv(source)
    for name, wrong in (("old", NUMBERS % 20 == 0), ("new", NUMBERS % 5 < 2)):
        numbered = table[["path"]].assign(predicted=(NUMBERS + wrong) % 2)  # cat is 0, unsorted
        numbered.to_csv(tmp_path / f"{name}.csv", index=False)
    models = [tmp_path / "old.csv", tmp_path / "new.csv"]
    command = ["compare", *models, source, "--out", tmp_path / "out", "--fail-if-worse", *offline]
    assert "--classes" in status_of(*command)
    assert status_of(*command, "--classes", "cat", "<dog>") == 3


def test_a_comparison_of_an_earlier_release_can_be_run_again_in_its_folder(gate, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/compare.json").write_text('{"format": 1, "verdict": "better"}')
    (tmp_path / "out/report.html").write_text("<!doctype html>")
    assert gate(NOTHING, NOTHING)[1]["format"] == 2
