"""`sfp audit`, on invented images with a planted failure."""

import os
import re

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

import sfp
from sfp.audit import cache, features, of_study
from sfp.audit.audit import Origin, audit_section, examine
from sfp.audit.of_study import judge
from sfp.core.files import read_json
from sfp.report.stats import estimate
from tests.audit.planted import BY_OLD_CAMERA, COUNT, NUMBERS, predictions, variant
from tests.helpers import sfp_says, small_spec


@pytest.fixture
def audit(source, offline, tmp_path):
    """Audit a model that errs on some images. Returns the facts, the table and the page."""

    def audit(wrong, manifest=source):
        model = predictions(source, wrong, tmp_path / "p.csv")
        out = tmp_path / "out"
        sfp_says("audit", model, manifest, "--out", out, *offline)
        page = (out / "report.html").read_text()
        return read_json(out / "audit.json"), pd.read_csv(out / "images.csv"), page

    return audit


def test_a_planted_failure_is_found_and_explained(audit, source):
    facts, images, page = audit(BY_OLD_CAMERA)
    assert facts["verdict"] == "found" and facts["accuracy"] == 80
    assert list(images)[:4] == ["path", "label", "predicted", "slice"]
    planted = pd.read_csv(source)["path"][BY_OLD_CAMERA]
    assert set(images["path"][images["slice"] == 1]) == set(planted)
    assert "camera is old in 100%" in facts["summary"][-1]

    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert links and all(link.startswith("data:") for link in links)
    assert "<dog>" not in page and "wrong labels" in page
    assert "sfp ask" in page.rpartition("<h3>")[2]


def test_scattered_errors_are_no_slice_but_are_shown_and_features_are_reused(audit, monkeypatch):
    audit(BY_OLD_CAMERA)
    monkeypatch.setattr(features, "_computed_rows", None)
    facts, images, page = audit(np.random.RandomState(0).rand(COUNT) < 0.2)
    assert facts["verdict"] == "none" and images["slice"].isna().all()
    assert facts["failing_group"] is None
    assert page.partition("The commonest mistakes")[2].count("<img") == 16


def test_a_known_group_that_is_never_right_comes_first(audit, source):
    at_night = np.isin(NUMBERS, [2, 4, 6])
    manifest = variant(source, "nights", attribute=np.where(at_night, "night", "day"))
    facts, _, page = audit(at_night, manifest)
    assert facts["verdict"] != "found"
    assert facts["summary"][0].startswith("The model fails on cat, night: it gets 0.0%")
    assert "./im/4.png" in page.partition("The failing group")[2].partition("<h3>")[0]


def test_bad_models_are_refused_with_the_cause(source, tmp_path):
    torch.save({}, tmp_path / "m.pth")
    save_file({"a": torch.zeros(1)}, tmp_path / "w.safetensors")
    (tmp_path / "short.csv").write_text("path,predicted\nim/0.png,cat\n")
    (tmp_path / "x.onnx").write_text("no")
    refusals = [
        ("m.pth", [], "can run code"),
        ("w.safetensors", [], "--architecture"),
        ("w.safetensors", ["--architecture", "test_resnet"], "is not a test_resnet"),
        ("short.csv", [], r"im/1.png: no row"),
        ("x.onnx", [], "x.onnx cannot be used"),
    ]
    for model, flags, message in refusals:
        with pytest.raises(SystemExit, match=message):
            sfp_says("audit", tmp_path / model, source, "--out", tmp_path / "out", *flags)
    assert not (tmp_path / "out").exists()


def test_a_full_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2 * cache.LEAST_CHARGE)
    row = np.arange(4, dtype=np.float32)
    cache.store(tmp_path / "one", {"first": row})
    cache.store(tmp_path / "two", {"second": row})
    for batch in tmp_path.glob("*/*"):
        os.utime(batch, (0, 0))
    assert cache.fetch(tmp_path / "one", {"first"})["first"].tolist() == [0, 1, 2, 3]

    cache.store(tmp_path / "two", {"third": row})
    assert set(cache.fetch(tmp_path / "one", {"first"})) == {"first"}
    assert set(cache.fetch(tmp_path / "two", {"second", "third"})) == {"third"}


@pytest.mark.slow
def test_a_studys_section_has_its_own_style_and_sfp_c_beside_erm(toy, results):
    pair = {
        "ERM": sfp.train_spec(small_spec(), toy, results),
        "SFP-C": sfp.train_spec(small_spec("sfp_c"), toy, results),
    }
    data = sfp.load_dataset(toy)
    examined = of_study._examined(pair["ERM"], data, results, warnings=[])
    rival = of_study._rival([pair], data)
    assert [row["Count"] for row in rival.rows[2:]] == [36, 36]

    section = audit_section(examine(examined), examined, Origin("m", "s", "b", [], []), rival)
    assert "<style>" in section and section.count("class-activation maps") == 2
    assert "sfp ask" not in section


@pytest.mark.parametrize(
    ("inside", "outside", "words"),
    [(-28, 10, "no evidence"), (-1, 30, "removing a shortcut"), (0, 2, "too little")],
)
def test_a_model_that_is_merely_worse_is_no_evidence(inside, outside, words):
    means = (inside, outside, inside + outside)
    said = judge(*(estimate([mean - 0.1, mean, mean + 0.1]) for mean in means))
    assert words in said and f"{inside:+.2f}" in said
