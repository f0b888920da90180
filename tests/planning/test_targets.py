"""Each target trains what it needs and no more, and says what that costs."""

import re
from pathlib import Path

import pytest

from sfp.core.files import write_json
from sfp.planning.costs import FORMAT, MEASURED, Costs
from sfp.planning.outlook import outlook
from sfp.planning.targets import targets_of
from tests.dags import ask, launch_of

# With a small batch a step is reckoned at 0.02 s, so 180,000 steps are an hour.
STUDY = """
experiments:
  one: &one
    dataset: fcmnist_5k
    methods: [ERM]
    seeds: [0]
    model: {name: mlp}
    train: {steps: 180000, batch_size: 8, evaluations: 1}
  two: {<<: *one, seeds: [0, 1]}
  four: {<<: *one, seeds: [2, 3, 4, 5]}
figures:
  fig08a: {kind: bars, experiments: [one]}
  fig08b: {kind: bars, experiments: [two]}
  fig09: {kind: bars, experiments: [four]}
  sheet: {kind: samples, experiments: [four]}
  one: {kind: bars, experiments: [one]}
tables:
  everything: {}
  two: {}
"""


@pytest.fixture
def project(project, monkeypatch):
    project.add_study("s", STUDY)
    monkeypatch.chdir(project.folder)
    return project


def seeds_trained_by(project, target):
    launch = launch_of(project.plan)
    files = ask(launch, target)
    markers = [Path(path) for path in files if path.endswith(".train")]
    seeds = [run["seed"] for marker in markers for run in launch.jobs.training[marker.stem].runs]
    views = [Path(path).name for path in files if re.search("/(figures|tables)/", path)]
    return sorted(seeds), views


@pytest.mark.parametrize(
    ("target", "seeds", "views"),
    [
        ("s.fig08a", [0], ["fig08a.png"]),
        ("s.fig08", [0, 1], ["fig08a.png", "fig08b.png"]),
        ("s.fig09", [2, 3, 4, 5], ["fig09.png"]),
        ("s.sheet", [], ["sheet.png"]),
        ("s.everything", [0, 1, 2, 3, 4, 5], ["everything.csv"]),
        ("s.data", [], []),
        ("s.one", [0], ["one.png"]),  # its namesake needs nothing else, and is drawn too
        ("s.two", [0, 1], []),  # its namesake needs every experiment, and is not
    ],
)
def test_a_target_trains_only_what_it_shows(project, target, seeds, views):
    assert seeds_trained_by(project, target) == (seeds, views)


def test_the_figures_target_draws_every_figure_and_no_table(project):
    _, views = seeds_trained_by(project, "s.figures")
    assert views == ["fig08a.png", "fig08b.png", "fig09.png", "sheet.png", "one.png"]


def test_a_part_of_a_study_uses_the_jobs_of_the_whole(project):
    whole = set(ask(launch_of(project.plan), "s"))
    for part in ("s.one", "s.two", "s.fig09"):
        assert set(ask(launch_of(project.plan), part)) <= whole


def test_every_shipped_figure_and_table_is_made_by_the_target_of_its_name(project):
    config = project.plan.config
    targets = targets_of(config)
    for study in ("paper", "paper_cpu"):
        for name in config.studies[study].figures:
            assert name in targets[f"{study}.{name}"].figures
        for name in config.studies[study].tables:
            assert name in targets[f"{study}.{name}"].tables


def test_status_gives_gpu_hours_in_all_and_for_each_figure(project):
    said = project.sfp("status", "s")
    assert "6 of 6 runs to train (stages included), about 6 GPU-hours in all" in said
    assert "like a V100" in said
    assert re.findall(r"(\w+): about (\S+) GPU-hours", said) == [
        ("fig08", "2"),
        ("fig09", "4"),
        ("sheet", "0"),
        ("one", "1"),
        ("everything", "6"),
        ("two", "6"),
    ]


def test_status_of_one_figure_counts_its_runs_alone(project):
    said = project.sfp("status", "s.fig08b")
    assert said.startswith("s.fig08b: 0 done, 0 diverged, 0 running, 0 failed, 2 pending")
    assert "about 2 GPU-hours in all" in said
    with pytest.raises(SystemExit, match=r"did you mean 's\.fig09'"):
        project.sfp("status", "s.fig9")


def test_a_speed_that_the_doctor_measured_replaces_the_guess(project):
    plan = project.plan
    run = plan.trials("s", "one")[0].runs[0]
    speed = {"seconds_per_image": 0.005, "peak_memory_mb": 1, "gpu_bytes_per_image": 0}
    models = {Costs(plan, project.results).model_key(run): speed}
    write_json(project.results / MEASURED, {"format": FORMAT, "device": "T4", "models": models})
    ahead = outlook(plan, "s", project.results)
    assert ahead.gpu_hours == pytest.approx(12, abs=0.01)  # 8 images take 0.04 s
    assert ahead.device == "the device that sfp doctor timed (T4)"


@pytest.mark.parametrize(
    "option",
    [
        ["--config", "studies={s: {experiments: {one: {seeds: [7, 8, 9]}}}}", "download=False"],
        ["--configfile", "other.yaml"],
        [
            "--configfile",
            "less.yaml",
            "-C",
            "studies={s: {experiments: {one: {seeds: [7, 8, 9]}}}}",
        ],
    ],
)
def test_status_takes_overrides_as_snakemake_does(project, option):
    Path("other.yaml").write_text("studies: {s: {experiments: {one: {seeds: [7, 8, 9]}}}}")
    Path("less.yaml").write_text("studies: {s: {experiments: {one: {seeds: [7]}}}}")
    assert "3 pending" in project.sfp("status", "s.one", *option)


@pytest.mark.parametrize("command", ["status", "doctor", "clean"])
@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data_dri=x", "did you mean 'data_dir'"),
        ("other.yaml", "give a file with --configfile"),
        ("compute.threads=2", "takes KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(project, command, setting, message):
    with pytest.raises(SystemExit, match=message):
        project.sfp(command, "--config", setting)


def test_without_a_gpu_only_the_study_for_a_cluster_points_elsewhere(project, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    said = project.sfp("status", "paper")
    assert "snakemake paper_cpu" in said
    assert "snakemake quick" in said
    assert "coco 19.2 GB" in said
    assert "more disk" in said
    assert "GPU cluster" not in project.sfp("status", "paper_cpu")
