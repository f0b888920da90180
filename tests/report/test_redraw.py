"""A study's outputs as a whole: checked, drawn in part, saved, and drawn again."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

import sfp
from sfp import UserError
from sfp.planning.project import read_plan
from sfp.report.check import check_experiment
from sfp.report.study import draw_partial, redraw, save_reference
from tests.report.drawing import collected

EXPERIMENT = {
    "dataset": "d",
    "methods": ["ERM", "DRO"],
    "model": {"name": "mlp"},
    "train": {"steps": 1},
}
BARS = {"kind": "bars", "experiments": ["a", "b"]}


class Checkout:
    """A project with the study `s`, whose results are written and never trained."""

    def __init__(self, folder):
        self.folder = folder
        self.results = folder / "results"
        self.reference = self.results / "reference" / "s"
        self.redrawn = self.results / "redrawn" / "s"
        (folder / "studies").mkdir()
        (folder / "config.yaml").write_text("style: {dpi: 50}")
        self.define()

    def define(self, a=EXPERIMENT, b=EXPERIMENT, **study):
        text = yaml.safe_dump({"experiments": {"a": a, "b": b}, **study})
        (self.folder / "studies" / "s.yaml").write_text(text)

    @property
    def plan(self):
        return read_plan(self.folder, strict=False)

    def save(self, runs=None, **accuracies):
        """Save as a checkout would that has collected only these experiments."""
        for name, accuracy in accuracies.items():
            folder = self.results / "s" / "experiments" / name
            collected(folder, {"cat": [accuracy - 1, accuracy + 1]}, ("ERM", "DRO"), runs)
        save_reference(self.plan, "s")
        shutil.rmtree(self.results / "s")

    def stored_accuracies(self):
        summary = pd.read_csv(self.reference / "summary.csv")
        rows = summary.query("metric == 'accuracy' and method == 'ERM'").dropna(subset="mean")
        return dict(zip(rows["experiment"], rows["mean"], strict=True))


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_a_study_is_saved_piece_by_piece_and_nothing_unfinished_replaces_a_result(checkout, capsys):
    checkout.save(a=60)
    assert "Not saved, since unfinished: b" in capsys.readouterr().out

    checkout.define(a=EXPERIMENT | {"seeds": [7]})
    checkout.save(b=70)
    assert checkout.stored_accuracies() == {"a": 60, "b": 70}
    stored = json.loads((checkout.reference / "study.json").read_text())
    assert stored["study"]["experiments"]["a"]["seeds"] == [0, 1, 2]  # those it was saved with

    checkout.save(b=99, runs={"status": {"DRO": "missing"}})
    checkout.define(b=EXPERIMENT | {"left_out": "too large"})
    checkout.save(a=65)
    assert checkout.stored_accuracies() == {"a": 65, "b": 70}


def test_nothing_is_saved_or_redrawn_of_a_study_that_has_not_run(checkout):
    with pytest.raises(UserError, match="no finished experiment"):
        save_reference(checkout.plan, "s")
    with pytest.raises(UserError, match="holds no study"):
        redraw(checkout.plan)


def test_a_redraw_follows_todays_definitions_and_names_what_it_lacks(checkout, capsys):
    checkout.define(figures={"old": BARS})
    checkout.save(a=60)
    figures = {"fig03": BARS | {"methods": ["DRO"]}}
    tables = {"oracle": {"experiments": ["a"], "selection": "oracle"}}
    checkout.define(a=EXPERIMENT | {"seeds": [7]}, figures=figures, tables=tables)
    redraw(checkout.plan)

    assert {path.name.split(".")[0] for path in checkout.redrawn.glob("figures/*")} == {"fig03"}
    drawn = pd.read_csv(checkout.redrawn / "figures" / "fig03.csv")
    assert drawn["method"].tolist() == ["DRO", "DRO"]
    assert drawn["mean"].fillna(-1).tolist() == [59, -1]

    said = capsys.readouterr().out
    page = (checkout.redrawn / "report.html").read_text(encoding="utf-8")
    for gap in (
        "The experiment a is shown as stored, with its old seeds",
        "The experiment a was not stored under the selection oracle",
        "The experiment b has no stored results",
        "Figure 3 lacks b (missing)",
    ):
        assert gap in said and gap in page


def test_a_study_is_drawn_as_stored_only_if_it_is_no_longer_defined(checkout):
    checkout.define(b=EXPERIMENT | {"left_out": "too large"}, figures={"old": BARS})
    checkout.save(a=60)

    checkout.define(figures={"old": BARS | {"knid": "curves"}})
    with pytest.raises(UserError, match="knid"):
        redraw(checkout.plan)

    (checkout.folder / "studies" / "s.yaml").unlink()
    redraw(checkout.plan, "s")
    caption = (checkout.redrawn / "figures" / "old.caption.txt").read_text(encoding="utf-8")
    assert "too large" in caption


def test_a_study_that_has_not_finished_is_drawn_apart_and_called_partial(checkout):
    checkout.define(figures={"bars": BARS})
    draw_partial(checkout.plan, "s")
    out = checkout.results / "s"
    assert "Partial study" in (out / "partial" / "report.html").read_text(encoding="utf-8")
    assert [path.name for path in out.iterdir()] == ["partial"]


def test_a_breakdown_that_the_data_lack_is_refused_before_training(checkout):
    plain = EXPERIMENT | {"methods": ["ERM"]}
    checkout.define(plain, figures={"f": BARS | {"by": "side"}}, tables={"t": {"by": "env"}})
    plan = checkout.plan
    index = pd.DataFrame({"split": ["train", "train", "test", "test"], "label": [0, 1, 0, 1]})
    folder = checkout.results / "data" / plan.data_of("s", "a")
    images = np.zeros((4, 3, 8, 8), np.uint8)
    sfp.write_dataset(folder, images, index, sfp.Meta(classes=["cat", "dog"]))

    with pytest.raises(UserError) as refusal:
        check_experiment(plan, "s", "a")
    assert "the figure 'f' needs the column 'attribute'" in str(refusal.value)
    assert "the table 't' needs the column 'env'" in str(refusal.value)
