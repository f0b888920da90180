"""A search that runs once, in one DAG; other selection rules; and the study as data frames."""

import contextlib
import json

import pandas as pd
import pytest

import sfp
from tests.projects import Project

pytestmark = pytest.mark.slow

STUDY = """
experiments:
  e:
    dataset: toy
    methods: [ERM, SFP]
    seeds: [0, 1]
    model: {widths: [8, 8]}
    train: {steps: 12, batch_size: 24, evaluations: 4}
    search: {budget: 3, once: true}
    sweep: {all: {train.lr: {low: 0.001, high: 0.3, log: true}}}
tables:
  own: {}
"""


@pytest.fixture(scope="module")
def searched(tmp_path_factory, toy):
    project = Project(tmp_path_factory.mktemp("search") / "project")
    project.add_rules(f'rule toy:\n output: dataset("toy")\n shell: "cp -r {toy} {{output}}"')
    project.add_study("s", STUDY)
    project.add_study("broken", "experiments: {e: {dataset: toy, methods: [ERMM]}}")
    project.before = project.sfp("status", "s")
    project.log = project.snakemake("s")
    return project


def test_every_seed_trains_at_the_winner_of_a_seed_of_its_own(searched):
    runs = pd.read_csv(searched.results / "s/runs.csv")
    for _, own in runs.groupby("method"):
        tried, final = own[own["seed"] == 1000], own[own["chosen"]]
        assert len(tried) == 3 and final["seed"].tolist() == [0, 1]
        assert set(final["settings"]) == {tried["settings"][tried["score"].idxmax()]}
    assert len(list(searched.results.glob("runs/*"))) == 10
    assert "searches once; 10 runs" in searched.before and "3 points, once" in searched.log
    assert searched.planned("s") == ({}, [])


def test_an_invalid_study_blocks_itself_alone(searched):
    assert "the study broken cannot run" in searched.log
    assert "did you mean 'ERM'" in searched.snakemake("broken", "-n", ok=False)


def test_another_rule_is_scored_from_the_counts_with_no_training(searched):
    searched.add_study("s", STUDY + "  best: {selection: oracle}\n")
    assert searched.planned("s")[1] == []
    searched.snakemake("results/s/tables/best.csv", "results/s/tables/own.csv")
    table = pd.read_csv(searched.results / "s/tables/best.csv").set_index("method")
    runs = pd.read_csv(searched.results / "s/runs.csv").query("chosen and method == 'ERM'")
    best = []
    for name in runs["run"]:
        counts = sfp.load_run(searched.results / "runs" / name).table("history")
        sums = counts.query("split == 'test' and step > 0").groupby("step").sum(numeric_only=True)
        best.append(100 * (sums["correct"] / sums["count"]).max())
    assert table["mean"]["ERM"] == pytest.approx(sum(best) / 2, abs=1e-3)
    assert "Oracle selection" in (searched.results / "s/tables/best.md").read_text()


def test_the_study_as_frames_and_an_export_by_method(searched):
    with contextlib.chdir(searched.folder):
        study = sfp.load_study("s")
        name = study.run_of("e", "SFP", 1)
        assert sfp.load_run(name).spec.seed == 1
    rows = study.predictions.query("method == 'ERM' and split == 'test'")
    wanted = study.summary.query("method == 'ERM' and metric == 'accuracy'")["mean"].item()
    assert 100 * rows["correct"].mean() == pytest.approx(wanted)
    probabilities = rows.filter(like="p(")
    assert probabilities.idxmax(axis=1).str[2].equals(rows["predicted"].astype(str))
    assert set(rows["attribute"]) == {"r", "g", "b"} and "load_study" in dir(sfp)
    searched.sfp("export", "s.e", "--method", "SFP", "--seed", 1, "--no-onnx", "--out", "out")
    assert json.loads((searched.folder / "out/model.json").read_text())["run"] == name
