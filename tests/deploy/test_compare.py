"""`sfp compare`: seeded simulations of its verdict, and its page."""

import json

import numpy as np
import pandas as pd
import pytest

from benchmarks.compare import verdicts
from tests.deploy.test_audit import predictions, source  # noqa: F401
from tests.helpers import sfp_says


def test_equal_models_are_seldom_told_apart():
    assert verdicts(planted=False, trials=40).count("undecided") >= 38


def test_a_loss_on_one_group_is_found_although_accuracy_rises():
    found = verdicts(planted=True, trials=20)
    assert set(found) <= {"mixed", "worse"} and found.count("mixed") > 10


def test_the_page_leads_with_what_got_worse(source, backbones, tmp_path):  # noqa: F811
    old_camera = (pd.read_csv(source)["camera"] == "old").to_numpy()
    old = predictions(source, np.zeros(240, int), tmp_path / "old.csv")
    new = predictions(source, old_camera, tmp_path / "new.csv")
    flags = ["--out", tmp_path / "o", "--backbone", "tiny_vit", "--data-dir", backbones]
    with pytest.raises(SystemExit) as stop:
        sfp_says("compare", old, new, source, *flags, "--workers", 1, "--fail-if-worse")
    facts = json.loads((tmp_path / "o/compare.json").read_text())
    assert stop.value.code == 3 and facts["verdict"] == "worse"
    assert facts["overall"]["difference"] == -20
    assert facts["summary"][1].startswith("Worse on slice 1 of the new model")
    assert "<dog>" not in (tmp_path / "o/report.html").read_text()
    assert "new model is better" in sfp_says("compare", new, old, source, *flags, "--fail-if-worse")
