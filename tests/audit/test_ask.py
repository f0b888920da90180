"""`sfp ask`: which images it asks about, and what it refuses."""

import shutil

import numpy as np
import pandas as pd
import pytest

import sfp
from tests.audit.planted import NUMBERS, variant
from tests.helpers import sfp_says


@pytest.fixture
def ask(offline, tmp_path):
    def ask(manifest, *flags, values=("old", "new")):
        sfp_says("ask", manifest, "--values", *values, "--out", tmp_path / "q", *offline, *flags)
        return pd.read_csv(tmp_path / "q/answers.csv", keep_default_na=False)

    return ask


def test_the_sheet_is_blank_and_even_over_the_classes(ask, source):
    sheet = ask(source)
    assert list(sheet) == ["path", "attribute", "asked", "choices"]
    assert set(sheet["attribute"]) == {""} and sheet["path"].is_unique
    labels = sheet["path"].map(pd.read_csv(source).set_index("path")["label"])
    assert pd.crosstab(labels, sheet["asked"]).to_numpy().tolist() == [[24, 24], [24, 24]]
    assert ask(source).equals(sheet)


@pytest.mark.parametrize("seed", [0, 7])
def test_no_image_that_pack_would_hold_out_is_asked_about(ask, source, tmp_path, seed):
    sheet = ask(source, "--count", 1000, "--seed", seed)
    sfp_says("pack", source, tmp_path / "d", "--size", 8, "--seed", seed, "--workers", 1)
    data = sfp.load_dataset(tmp_path / "d")
    assert set(sheet["path"]) == set(data.paths()[data.rows("train")])


def test_neither_a_test_image_nor_a_copy_of_one_is_asked_about(ask, source, tmp_path):
    shutil.copytree(source.parent / "im", tmp_path / "im")
    shutil.copyfile(tmp_path / "im/200.png", tmp_path / "im/0.png")
    splits = np.repeat(["train", "val", "test"], 80)
    pd.read_csv(source).assign(split=splits).to_csv(tmp_path / "list.csv", index=False)
    sheet = ask(tmp_path / "list.csv")
    assert set(sheet["path"]) == {f"./im/{number}.png" for number in NUMBERS[1:80]}

    with pytest.raises(SystemExit, match="held-out images are never asked about"):
        ask(variant(source, "tested", split="test"))


@pytest.mark.parametrize("saved_as", [{}, {"sep": ";"}, {"encoding": "utf-16"}])
def test_answers_are_never_overwritten(ask, source, tmp_path, saved_as):
    sheet = ask(source)
    sheet.loc[3, "attribute"] = "old"
    sheet.to_csv(tmp_path / "q/answers.csv", index=False, **saved_as)
    before = (tmp_path / "q/answers.csv").read_bytes()
    with pytest.raises(SystemExit, match=r"another --out|a new name"):
        ask(source)
    assert (tmp_path / "q/answers.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["land,water"], "two names or more"),
        (["land", "Land"], "twice"),
        (["land", "unknown"], "always offered"),
        (["land", "a|b"], "Rename it"),
        ([f"v{number}" for number in range(21)], "at most 20"),
    ],
)
def test_values_that_could_be_misread_are_refused(ask, source, tmp_path, values, message):
    with pytest.raises(SystemExit, match=message):
        ask(source, values=values)
    assert not (tmp_path / "q").exists()
