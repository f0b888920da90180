"""The real Snakemake on a family of generated datasets, beside a source that cannot be had."""

import re
import shutil
import zipfile

import pandas as pd
import pytest

import sfp
from tests.helpers import ROOT
from tests.projects import Project

pytestmark = pytest.mark.slow

DRAW = """
import sys
from pathlib import Path

import numpy as np
from PIL import Image

folder, shade, seed = Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
rng = np.random.default_rng(seed)
for number in range(40):
    (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
    pixels = shade * rng.integers(256, size=(8, 8, 3))
    Image.fromarray(pixels.astype("uint8")).save(folder / str(number % 2) / f"{number}.png")
"""
RULE = """rule noise:
    input: "draw noise.py"
    output: dataset("my noise_{shade}_{seed}")
    log: "logs/{shade}_{seed}.log"
    params: images="raw/noise {shade} {seed}"
    shell:
        "python {input:q} {params.images:q} {wildcards.shade} {wildcards.seed}"
        " && {SFP} pack {params.images:q} {output:q} --size 8 --workers 1 > {log}"
"""
STUDY = """
experiments:
  drawn: &drawn
    dataset: "my noise_0.5_{seed}"
    data_per_seed: true
    methods: [ERM]
    seeds: [0, 1]
    model: {name: mlp, widths: [4]}
    train: {steps: 3, batch_size: 8, evaluations: 1}
  birds: {<<: *drawn, dataset: waterbirds, data_per_seed: false}
figures:
  fig01: {kind: bars, experiments: [drawn, birds], caption: "Stars *stay* <text>"}
tables:
  numbers: {}
"""
DECLINED_LINTS = {
    "Specify a conda environment or container for each rule.",
    "Shell command directly uses variable SFP from outside of the rule",
    "Shell command directly uses variable FROZEN from outside of the rule",
}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("rules") / "my project")
    (project.folder / "draw noise.py").write_text(DRAW)
    project.add_rules(RULE)
    project.add_study("s", STUDY)
    project.said = project.snakemake("s")
    return project


@pytest.fixture
def again(finished, tmp_path):
    return Project(shutil.copytree(finished.folder, tmp_path / "copy"))


def edit_study(project, old, new):
    assert old in STUDY
    project.add_study("s", STUDY.replace(old, new))


def snapshot(project):
    """Return each path outside Snakemake's own folder, with the time of each file."""
    paths = [path for path in project.folder.rglob("*") if ".snakemake" not in path.parts]
    return {path: path.is_file() and path.stat().st_mtime_ns for path in paths}


def test_each_seed_trains_on_its_own_member_of_the_family(finished):
    runs = pd.read_csv(finished.results / "s/runs.csv").query("experiment == 'drawn'")
    digests = set()
    for seed, name in zip(runs["seed"], runs["run"], strict=True):
        folder = sfp.load_run(finished.results / "runs" / name).spec.data
        assert folder.startswith(f"my noise_0.5_{seed}-")
        dataset = sfp.load_dataset(finished.results / "data" / folder)
        assert dataset.images.max() == 127  # half of 255
        digests.add(dataset.meta.digest)
        assert (finished.folder / f"logs/0.5_{seed}.log").read_text()
    assert len(digests) == 2
    assert len(list(finished.results.glob("logs/benchmarks/*.train.tsv"))) == 2


def test_a_source_that_cannot_be_had_is_marked_and_stops_nothing_else(finished):
    assert "Put waterbird_complete95_forest2water2.tar.gz" in finished.said
    assert "GPU-hours in all" in finished.said
    assert "waterbirds could not be had" in (finished.results / "s/report.html").read_text()
    assert "waterbirds" in (finished.results / "s/figures/fig01.caption.txt").read_text()


def test_a_second_launch_tries_the_source_again_and_does_nothing_else(again):
    said = again.snakemake("s", "s.fig01", "s.drawn", "s.data")
    assert "waterbirds cannot be had" in said
    assert "Nothing to be done" in said


def test_a_dry_run_writes_nothing(again, project):
    edit_study(again, "seeds: [0, 1]", "seeds: [1, 2]")
    shutil.rmtree(again.results / "jobs/train")
    for each, target in ((project, "quick"), (again, "s.drawn")):
        before = snapshot(each)
        rules, runs = each.planned(target)
        assert snapshot(each) == before
    assert (rules["noise"], rules["train"], runs) == (1, 1, ["dense-erm-s2"])


def test_editing_the_script_draws_the_family_again(again):
    (again.folder / "draw noise.py").write_text(DRAW.replace("range(40)", "range(60)"))
    rules, _ = again.planned("s.drawn")
    assert (rules["noise"], rules["copy_family_member"], rules["train"]) == (2, 2, 2)
    assert again.sfp("status", "s.drawn").startswith("s.drawn: 0 done")


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ("my nose_0.5_{seed}", "did you mean 'my noise_{shade}_{seed}'"),
        ("my noise_{seed}_7", "the rule noise would not get the seed 0"),
    ],
)
def test_a_name_that_the_family_would_misread_is_refused(again, dataset, message):
    edit_study(again, "my noise_0.5_{seed}", dataset)
    assert message in again.snakemake("s", "--dry-run", ok=False)


def test_a_change_of_behaviour_makes_again_what_it_reaches_and_a_comment_nothing(again, tmp_path):
    code = tmp_path / "code"
    for part in ("sfp", "studies", "workflow"):
        shutil.copytree(ROOT / part, code / part)
    environment = {"PYTHONPATH": str(code)}
    collected = "results/s/experiments/drawn"

    with (code / "sfp/report/theory.py").open("a") as file:
        file.write("\nUNUSED = 1\n")
    with (code / "sfp/planning/collapse.py").open("a") as file:
        file.write("\n# A comment.\n")
    assert again.planned(collected, env=environment) == ({}, [])

    with (code / "sfp/planning/collapse.py").open("a") as file:
        file.write("NEAR_CHANCE = 0.1\n")
    assert again.planned(collected, env=environment) == ({"collect": 1}, [])


def test_what_is_removed_from_a_study_leaves_its_folder(again):
    again.add_study("s", STUDY.split("  birds:")[0])
    again.snakemake("s")
    folder = again.results / "s"
    assert [path.name for path in folder.glob("*/*")] == ["drawn", "drawn"]
    assert set(pd.read_csv(folder / "summary.csv")["experiment"]) == {"drawn"}


def test_snakemakes_own_report_holds_the_figure_with_its_caption_and_the_table(again):
    again.snakemake("s", "--report", "report.zip")
    with zipfile.ZipFile(again.folder / "report.zip") as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
        page = archive.read("report/report.html").decode()
    assert {"fig01.png", "fig01.pdf", "fig01.csv", "numbers.csv", "numbers.tex"} <= names
    assert "Figure 1" in page
    assert "Stars *stay* &lt;text&gt;" in page


def test_the_linter_finds_only_what_we_decline(finished):
    said = finished.snakemake("--lint", ok=False)
    assert set(re.findall(r"^    \* (.+):$", said, re.MULTILINE)) == DECLINED_LINTS


def test_the_rules_of_version_0_1_say_how_to_upgrade(project):
    (project.folder / "Snakefile").write_text("from sfp.config_files import overlaid, read_config")
    assert "Replace the top of your Snakefile" in project.snakemake("--dry-run", ok=False)
