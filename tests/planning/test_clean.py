"""`sfp clean` deletes what no study uses, and nothing else."""

import shutil

import pytest
from filelock import FileLock

import sfp
from sfp.planning.plan import Plan
from sfp.planning.project import read_plan
from sfp.planning.yaml_files import read_yaml
from tests import miniatures
from tests.helpers import small_spec, write_toy


@pytest.fixture(autouse=True)
def without_the_large_studies(monkeypatch):
    """Planning their thousands of runs would take most of these tests' time."""
    runs = Plan.runs

    def of_small_studies(plan, study, *arguments):
        return runs(plan, study, *arguments) if study in ("example", "other") else {}

    monkeypatch.setattr(Plan, "runs", of_small_studies)


def test_clean_deletes_only_when_told_and_only_what_can_go(project, toy):
    pictures = {f"{n % 2}/{n}.jpg": miniatures.picture(n) for n in range(8)}
    for name in ("kept", "lost"):
        miniatures.save(pictures, project.folder / name)
        project.sfp("pack", name, f"results/data/source-{name}", "--size", 8)
    shutil.rmtree(project.folder / "lost/0")
    idle = sfp.train_spec(small_spec(seed=0), toy, project.results).folder
    busy = sfp.train_spec(small_spec(seed=1), toy, project.results).folder
    used = project.results / "runs" / next(iter(project.plan.runs("example")))
    used.mkdir()

    with FileLock(busy / "lock"):
        listed = project.sfp("clean")
        assert idle.name in listed and idle.exists() and used.name not in listed
        (project.folder / ".snakemake/locks").mkdir(parents=True)
        (project.folder / ".snakemake/locks/0.input.lock").touch()
        with pytest.raises(SystemExit, match="Snakemake is running"):
            project.sfp("clean", "--delete")
        shutil.rmtree(project.folder / ".snakemake")
        assert "Deleted 2 folders" in project.sfp("clean", "--delete")
    left = set(project.results.glob("[rd]*/*"))
    assert left == {busy, used, project.results / "data/source-lost"}


def test_what_any_one_config_or_a_link_needs_is_kept(project):
    for name, seed in (("a", 7), ("b", 8)):
        change = "studies: {example: {experiments: {first: {seeds: [SEED]}}}}"
        (project.folder / f"{name}.yaml").write_text(change.replace("SEED", str(seed)))
    plans = [read_plan(project.folder, [read_yaml(project.folder / "a.yaml")]), project.plan]
    needed = [project.results / "runs" / list(plan.runs("example"))[-1] for plan in plans]
    linked = project.results / "runs/linked"
    outside = project.folder.parent / "outside"
    for folder in (*needed, linked, outside, project.results / "runs/idle"):
        folder.mkdir(parents=True)
    (project.folder / "best").symlink_to(linked)
    (project.results / "runs/link").symlink_to(outside)

    said = project.sfp("clean", "--delete", "--configfile", "a.yaml", "b.yaml")
    assert "Deleted 1 folders" in said
    assert all(path.exists() for path in (*needed, linked, outside))


def test_results_keep_their_runs_with_their_stages_and_data(project):
    data = write_toy(project.results / "data/sample.toy")
    run = sfp.train_spec(small_spec("jtt"), data, project.results)
    table = project.results / "other/experiments/e/runs.csv"
    table.parent.mkdir(parents=True)
    table.write_text(f"method,run\nJTT,{run.folder.name}\n")
    assert project.sfp("clean").strip() == "Nothing to delete."

    table.write_text("")
    with pytest.raises(SystemExit, match=r"runs\.csv is damaged"):
        project.sfp("clean", "--delete")
    shutil.rmtree(project.results / "other")
    assert "Deleted 3 folders" in project.sfp("clean", "--delete")


def test_a_launch_from_another_config_file_keeps_its_runs_before_it_has_results(project):
    experiment = {"dataset": "fcmnist_5k", "methods": ["ERM"], "seeds": [0], "train": {"steps": 7}}
    plan = read_plan(project.folder, [{"studies": {"other": {"experiments": {"e": experiment}}}}])
    plan.freeze(project.results)
    (name,) = plan.runs("other")
    (project.results / "runs" / name).mkdir(parents=True)
    assert name in project.sfp("clean")

    (project.results / "other/checks").mkdir(parents=True)
    (project.results / "other/checks/e").touch()
    assert name not in project.sfp("clean")
