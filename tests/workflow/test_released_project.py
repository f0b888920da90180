"""Projects exactly as `sfp init` of versions 0.1 and 0.2 wrote them, with their runs."""

import shutil
import zipfile

import pandas as pd

from tests.helpers import ROOT
from tests.projects import Project

STORED = ROOT / "tests" / "stored"


def test_it_keeps_running_and_retrains_nothing(tmp_path):
    project = Project(shutil.copytree(STORED / "release/project", tmp_path / "old"))
    shutil.copytree(STORED / "format1/data/toy", project.folder / "toy")
    shutil.copy(STORED / "release/study.yaml", project.folder)
    zipfile.ZipFile(STORED / "release/runs.zip").extractall(project.results)
    # The second is named like a study that was shipped later.
    project.add_rules('rule toy:\n output: dataset("toy")\n shell: "cp -r toy {output}"')
    project.add_rules('rule real:\n output: dataset("bar")\n shell: "false"')
    before = {path: path.read_bytes() for path in project.results.glob("runs/*/*")}

    project.snakemake("mine", "--configfile", "study.yaml")
    assert {path: path.read_bytes() for path in before} == before
    assert len(list(project.results.glob("runs/*"))) == 10
    assert set(pd.read_csv(project.results / "mine/runs.csv")["status"]) == {"done"}
    assert (project.results / "mine/report.html").exists()
    status = project.run("sfp", "status", "mine", "--configfile", "study.yaml")
    assert status.startswith("mine: 10 done")
    assert project.planned()[0]["train"] == 764


def test_one_of_version_0_2_retrains_only_the_corrected_method(tmp_path):
    zipfile.ZipFile(STORED / "release2.zip").extractall(tmp_path / "old")
    project = Project(tmp_path / "old")
    before = {path: path.read_bytes() for path in project.results.glob("runs/*/*")}
    assert project.planned("mine")[1] == ["lff-erm-s0"]
    project.snakemake("mine")
    assert {path: path.read_bytes() for path in before} == before
    assert len(list(project.results.glob("runs/*"))) == 11
    assert "Compares runs across releases" in (project.results / "mine/summary.txt").read_text()
