"""What each release stored still opens, and is still found under today's names."""

import contextlib
import json
import shutil
import zipfile

import pytest
import torch

import sfp
from sfp.core.files import digest
from sfp.planning.project import read_plan
from sfp.store.freshness import is_finished
from tests.helpers import ROOT
from tests.projects import Project

STORED = ROOT / "tests" / "stored"
FORMAT_1 = STORED / "format1"


def unpacked(archive, folder):
    """Return a project as a release left it, after the changelog's step for SFP."""
    zipfile.ZipFile(STORED / archive).extractall(folder)
    study = folder / "studies" / "mine.yaml"
    study.write_text(study.read_text().replace("SFP,", "SFP-update,"))
    return Project(folder)


def unfinished(project):
    with contextlib.chdir(project.folder):
        runs = project.plan.runs("mine").values()
        return [run.name[:-13] for run in runs if not is_finished(run, project.results)]


def stored_files(project):
    return {path: path.read_bytes() for path in project.results.glob("runs/*/[!.]*")}


def test_a_dataset_a_run_and_an_export_of_format_1_open_whole():
    data = sfp.load_dataset(FORMAT_1 / "data/toy")
    run = sfp.load_run(next(FORMAT_1.glob("runs/*")))
    assert data.images.shape == (24, 3, 8, 8)
    assert data.meta.attributes == ["r", "g", "b"]
    assert is_finished(run.spec, FORMAT_1), "the run's name changed, so users would retrain it"
    assert all(len(run.table(name)) for name in ("history", "trace", "channels"))

    stored = run.table("predictions")
    images = torch.tensor(data.images[stored["row"]])
    for model in map(sfp.load_model, (run.folder, FORMAT_1 / "export")):
        logits = model.network(model.prepare(images))
        labels = torch.tensor(stored["label"])
        losses = torch.nn.functional.cross_entropy(logits, labels, reduction="none")
        assert losses.tolist() == pytest.approx(stored["loss"].tolist(), abs=1e-4)


def test_a_newer_format_is_refused(tmp_path):
    meta = shutil.copytree(FORMAT_1 / "data/toy", tmp_path / "toy") / "meta.json"
    meta.write_text(meta.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(sfp.UserError, match="Upgrade sfp"):
        sfp.load_dataset(meta.parent)


def test_the_run_names_of_version_0_1_stay(tmp_path):
    """But for two datasets whose builders were wrong, full-batch IRM, and withdrawn methods."""
    shutil.copy(STORED / "release/config.yaml", tmp_path)
    plan = read_plan(tmp_path)
    rebuilt = ("paper.waterbirds", "paper.scene_object", "paper.scene_ceiling")
    for key, recorded in json.loads((STORED / "release/run_names.json").read_text()).items():
        names = {}
        for trial in plan.trials(*key.split(".")):
            names.setdefault(trial.method, []).extend(run.name for run in trial.runs)
        assert names.keys() == recorded.keys(), key
        renamed = {method for method in names if digest(names[method]) != recorded[method]}
        if key in rebuilt:
            assert renamed == set(names), key
        elif key.endswith(".irm_control"):
            assert renamed == {"IRM"}, key
        else:
            assert renamed == {"JTT", "DFR"} & set(names), key


def test_every_run_of_version_0_1_opens_and_no_withdrawn_one_passes_for_todays(tmp_path):
    zipfile.ZipFile(STORED / "release/runs.zip").extractall(tmp_path)
    runs = {folder.name: sfp.load_run(folder) for folder in tmp_path.glob("runs/*")}
    renamed = {name: run for name, run in runs.items() if run.spec.name != name}
    assert sorted(name.split("-")[0] for name in renamed) == ["dfr", "jtt"]
    for run in renamed.values():
        assert run.spec.structure.name == "withdrawn"
        assert len(run.table("predictions"))
        assert sfp.load_model(run.folder).classes == ["a", "b", "c"]


def test_a_project_of_version_0_2_retrains_only_the_corrected_method(tmp_path):
    assert unfinished(unpacked("release2.zip", tmp_path)) == ["lff-erm-s0"]


def test_a_project_of_version_0_3_retrains_nothing_with_or_without_its_written_defaults(tmp_path):
    project = unpacked("release3.zip", tmp_path)
    assert unfinished(project) == []
    study = tmp_path / "studies" / "mine.yaml"
    study.write_text(study.read_text().replace("    train: {l2: 0, warm_up: 0.05}\n", ""))
    assert "l2" not in study.read_text()
    assert unfinished(project) == []


def test_a_dataset_stored_with_a_written_default_is_still_found(project):
    written = "{builder: full_colored_mnist, bias: [0.5, 0.0], palette: mrm}"
    project.add_study("s", f"datasets: {{written: {written}}}")
    todays = project.plan.data_folder("written")
    released = "full_colored_mnist-4e2344731d"  # as version 0.3 named it
    (project.results / "data" / released).mkdir(parents=True)
    assert project.plan.data_folder("written") == released != todays
    assert released in project.plan.recipes()


@pytest.mark.slow
@pytest.mark.parametrize(("archive", "new_runs"), [("release2.zip", 1), ("release3.zip", 0)])
def test_a_released_project_runs_to_its_report_and_keeps_its_runs(tmp_path, archive, new_runs):
    project = unpacked(archive, tmp_path)
    before = stored_files(project)
    count = len(list(project.results.glob("runs/*")))
    project.snakemake("mine")
    assert {path: path.read_bytes() for path in before} == before
    assert len(list(project.results.glob("runs/*"))) == count + new_runs
    assert (project.results / "mine/report.html").exists()
    summary = (project.results / "mine/summary.txt").read_text()
    assert ("across releases" in summary) == bool(new_runs)

    project.sfp("clean", "--delete")
    assert unfinished(project) == []
