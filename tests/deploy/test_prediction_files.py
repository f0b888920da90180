"""Tables of predictions. Each gets 75% right, so that 100% shows the truth was scored instead."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.deploy.greys import GREYS, NAMES, PATHS, TRUTH, images, refusal, scored  # noqa: F401
from tests.helpers import sfp_says

IS_WRONG = np.arange(24) % 4 == 3
GUESSES = np.where(IS_WRONG, (TRUTH + 1) % 3, TRUTH)
ALPHABETICAL = np.argsort(np.argsort(NAMES))[GUESSES]  # the guesses, as ImageFolder numbers them
STEMS = [Path(path).stem for path in PATHS]
RIGHT_SIDE = np.where((TRUTH == 0) != IS_WRONG, 1, -1)  # 1 for a guess of tin, among two classes


def write(columns, paths=PATHS):
    pd.DataFrame({"path": paths} | columns).to_csv("p.csv", index=False)
    return "p.csv"


def for_each_class(heading, low, high, answers=GUESSES):
    return {
        heading.format(name=name, number=number): np.where(answers == number, high, low)
        for number, name in enumerate(GREYS)
    }


@pytest.fixture
def two_classes():
    shutil.rmtree("images/fog")


TABLES = {  # the columns, and the confidence that they give
    "true and predicted numbers": ({"y_true": TRUTH, "y_pred": GUESSES}, np.nan),
    "bare names": (for_each_class("{name}", 0.1, 0.8) | {"fold": 3}, 0.8),
    "as sfp writes": ({"predicted": NAMES[GUESSES]} | for_each_class("p({name})", 0.1, 0.8), 0.8),
    "logits that could be probabilities": (for_each_class("logit_{name}", 0, np.log(2)), 0.5),
    "sigmoids": (for_each_class("prob_{name}", 0.4, 0.9), 0.9),
    "numbered columns": ({"y_true": TRUTH} | for_each_class("{number}", 0.1, 0.8), 0.8),
    "top k": ({"index_0": ALPHABETICAL, "index_1": 0, "prob_0": 0.6, "prob_1": 0.3}, 0.6),
    "top k in a list": ({"pred": [f"['{name}' 'x']" for name in NAMES[GUESSES]]}, np.nan),
    "an index": ({"index": range(24), "pred": ALPHABETICAL, "conf": 0.5}, 0.5),
    "a name beside its number": ({"pred": GUESSES, "predicted": NAMES[GUESSES]}, np.nan),
    "a class that no image has": (
        for_each_class("{name}", 0, 0.4, TRUTH)
        | {"dew": np.where(IS_WRONG, 0.6, 0.2), "ice": np.where(IS_WRONG, 0, 0.2)}
        | {"mud": np.where(IS_WRONG, 0, 0.2)},
        0.4,
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_each_usual_table_is_read(name):
    columns, confidence = TABLES[name]
    assert scored(write(columns))["accuracy"] == 75
    sfp_says("evaluate", "p.csv", "images", "--out", "each.csv")
    first = pd.read_csv("each.csv").set_index("path").loc["tin/0.png"]
    assert first["confidence"] == pytest.approx(confidence, nan_ok=True, abs=1e-5)


def test_a_blank_confidence_stays_blank_and_a_blank_answer_is_refused():
    write({"pred": NAMES[GUESSES], "conf": ["", *[0.5] * 23]})
    sfp_says("evaluate", "p.csv", "images", "--out", "each.csv")
    assert pd.read_csv("each.csv")["confidence"].isna().sum() == 1
    assert "line 2" in refusal(write({"pred": ["", *NAMES[GUESSES][1:]]}))


def test_a_column_called_label_is_scored_only_when_asked():
    write({"label": NAMES[GUESSES]}, STEMS)
    assert "may have the true labels" in refusal("p.csv")
    assert scored("p.csv", "--prediction-column", "label")["accuracy"] == 75


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"label": ["ash", *NAMES[TRUTH][1:]], "output": NAMES[GUESSES]}, "the true labels"),
        ({"target": TRUTH, "output": GUESSES}, "the true labels"),
        (for_each_class("{name}", 0, 1, TRUTH), "as true labels do"),
        ({"ground_truth": NAMES[GUESSES]}, "no column of predictions"),
        ({"prediction": "[0.9, 0.1, 0.0]"}, "lists of scores"),
        ({"predicted": NAMES[TRUTH], "pred": NAMES[GUESSES]}, "which differ"),
        ({"pred": GUESSES + 1}, "from number 0 on"),
        ({"pred": TRUTH}, "--classes tin ash fog"),
        ({"pred": np.array(["tins", "ash", "fog"])[TRUTH]}, "spell them alike"),
        (for_each_class("{name}", -4.5, 4.5) | {"dew": 9.5}, "may be classes or not"),
        (for_each_class("prob_{name}", 10, 80), "divide percent"),
    ],
)
def test_what_could_be_misread_is_refused(columns, cause):
    assert cause in refusal(write(columns))


def test_a_class_that_no_image_has_counts_once_it_is_named():
    write(for_each_class("{name}", -4.5, 4.5, TRUTH) | {"dew": np.where(IS_WRONG, 9.5, -3.5)})
    assert scored("p.csv", "--classes", *GREYS, "dew")["accuracy"] == 75


def test_a_heading_among_the_classes_is_found_by_its_effect():
    Path("classes.txt").write_text("\n".join(["Mineral", *GREYS]))
    assert "a heading" in refusal(write({"pred": GUESSES}), "--classes", "classes.txt")


@pytest.mark.parametrize(
    "columns",
    [
        {"score": 0.5 + RIGHT_SIDE / 10},
        {"prediction": 0.5 + RIGHT_SIDE / 10},
        {"p(ash)": 0.5 - RIGHT_SIDE / 10},
        {"prob_0": 0.5 - RIGHT_SIDE / 10},
        {"logit": np.where(RIGHT_SIDE > 0, 0.3, 0)},
    ],
)
def test_one_score_tells_two_classes_apart(two_classes, columns):
    assert scored(write(columns))["accuracy"] == 75


@pytest.mark.parametrize(("heading", "margin"), [("score", 0.3), ("tin", 0.3), ("pred", 1)])
def test_a_signed_score_is_cut_at_0_once_it_is_known_for_one(two_classes, heading, margin):
    assert "--scores logits" in refusal(write({heading: margin * RIGHT_SIDE}))
    assert scored("p.csv", "--scores", "logits")["accuracy"] == 75


def test_a_confidence_beside_an_unknown_column_is_no_score_of_a_class(two_classes):
    for heading in ("label", "output"):
        assert "--prediction-column" in refusal(write({heading: NAMES[GUESSES], "score": 0.9}))


def test_labels_that_count_from_1_are_not_taken_for_numbers_from_0():
    pd.DataFrame({"path": PATHS, "label": TRUTH + 1}).to_csv("list.csv", index=False)
    for answers in (GUESSES, GUESSES + 1):
        assert scored(write({"pred": answers}), source="list.csv")["accuracy"] == 75


def test_a_name_is_only_a_name():
    names = np.array(["[1]", "p_ash (wet)", "score"])
    pd.DataFrame({"path": PATHS, "label": names[TRUTH]}).to_csv("list.csv", index=False)
    shares = 0.1 + 0.7 * np.eye(3)[GUESSES].T
    for columns in (
        {"pred": names[GUESSES]},
        dict(zip(names, shares, strict=True)),
        dict(zip([f"p({name})" for name in names], shares, strict=True)),
    ):
        assert scored(write(columns), source="list.csv")["accuracy"] == 75


@pytest.mark.parametrize(
    "folder", ["train", "/mnt/train/images", "D:\\set\\train_v2", "/mnt/val2017/jpeg"]
)
def test_the_rows_of_another_split_are_refused(folder):
    Path("images").rename("test")
    write({"pred": NAMES[TRUTH]}, [path.replace("images", folder) for path in PATHS])
    assert "is of another image" in refusal("p.csv", source="test")


@pytest.mark.parametrize("folder", ["/mnt/test/images", "/home/training/test", "/mnt/photos"])
def test_the_rows_of_another_machine_are_read(folder):
    Path("images").rename("test")
    write({"pred": NAMES[GUESSES]}, [path.replace("images", folder) for path in PATHS])
    assert scored("p.csv", source="test")["accuracy"] == 75
