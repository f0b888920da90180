"""The studies that come with the package, and their stored results."""

import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from sfp import UserError
from sfp.planning import project as module
from sfp.planning.costs import Costs
from sfp.planning.project import read_plan
from tests.helpers import ROOT
from tests.planning.plans import STUDIES, shipped_plan

PAPER_FIGURES = "08a 08b 09 10 11 12 13 14 15 16a 16b 17".split()


def committed_references():
    """List the experiments of the shipped studies whose results are in git."""
    command = ["git", "ls-files", "results/reference/*/experiments/*/about.json"]
    listed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.split()
    folders = [Path(path).parent for path in listed]
    return [(each.parts[2], each.name) for each in folders if len(each.parts) == 5]


def test_no_reported_seed_is_a_tuning_seed():
    for study in STUDIES:
        experiments = shipped_plan().study(study).experiments.values()
        reported = {seed for each in experiments for seed in each.seeds}
        assert max(reported) < 100  # designs were tried on seeds from 100, and searches on 1000


def test_paper_cpu_has_the_figures_tables_and_claims_of_paper():
    paper, small = map(shipped_plan().study, ("paper", "paper_cpu"))
    assert list(paper.figures) == [*(f"fig{number}" for number in PAPER_FIGURES), "theory"]
    assert small.figures == paper.figures
    assert small.tables == paper.tables
    assert list(small.experiments) == list(paper.experiments)


def test_paper_cpu_leaves_out_what_two_cores_cannot_have_and_replaces_none_of_it():
    plan = shipped_plan()
    for name, experiment in plan.study("paper_cpu").experiments.items():
        if experiment.dataset in ("colored_object", "scene_object", "office_home"):
            assert plan.why_left_out("paper_cpu", name)
        assert plan.sources_of("paper_cpu", name) == plan.sources_of("paper", name)


@pytest.mark.parametrize("study", ["paper", "paper_cpu"])
def test_rivals_in_the_paper_share_one_network_and_one_budget(study):
    plan = shipped_plan()
    for name, experiment in plan.study(study).experiments.items():
        trials = plan.trials(study, name)
        assert len({trial.runs[0].model.model_dump_json() for trial in trials}) == 1, name
        points = pd.Series([trial.method for trial in trials]).value_counts()
        assert points.nunique() == 1, name
        assert bool(experiment.search) != (name.endswith("_published") or name == "irm_control")


def test_the_paper_costs_at_most_300_gpu_hours_and_fits_16_gb(tmp_path):
    plan = shipped_plan()
    costs = Costs(plan, tmp_path)
    runs = plan.runs("paper").values()
    assert sum(map(costs.seconds, runs)) <= 300 * 3600
    assert max(map(costs.gpu_gigabytes, runs)) <= 16


def test_authors_is_the_digits_of_paper_cpu():
    plan = shipped_plan()
    assert set(plan.runs("authors")) <= set(plan.runs("paper_cpu"))


@pytest.mark.parametrize(("study", "name"), committed_references())
def test_reference_results_are_of_the_shipped_studies(study, name):
    stored = pd.read_csv(ROOT / "results/reference" / study / "experiments" / name / "runs.csv")
    plan = shipped_plan()
    trials = plan.trials(study, name)
    if plan.why_left_out(study, name):
        assert "done" not in set(stored["status"])
        return
    tried = {trial.search_run.name for trial in trials if trial.search_run}
    planned = {(trial.method, run.name) for trial in trials for run in trial.runs}
    final = stored[~stored["run"].isin(tried)]
    found = set(zip(final["method"], final["run"], strict=True))
    assert tried <= set(stored["run"])
    assert set(final["method"]) == {trial.method for trial in trials}
    assert found <= planned if tried else found == planned  # a search trains only its winners


@pytest.mark.parametrize("deleted", STUDIES)
def test_deleting_a_study_that_nothing_extends_breaks_nothing(tmp_path, monkeypatch, deleted):
    left = [study for study in STUDIES if study != deleted]
    (tmp_path / "studies").mkdir()
    for study in left:
        shutil.copy(ROOT / "studies" / f"{study}.yaml", tmp_path / "studies")
    (tmp_path / "config.yaml").write_text(f"default_study: {left[0]}")
    monkeypatch.setattr(module, "ROOT", tmp_path)

    if deleted in ("paper", "paper_cpu", "real"):
        with pytest.raises(UserError, match=f"extends: unknown .* '{deleted}"):
            read_plan(tmp_path)
        return
    config = read_plan(tmp_path).config
    assert sorted(config.studies) == left
    used = {
        each.dataset for study in config.studies.values() for each in study.experiments.values()
    }
    assert used <= set(config.datasets)
