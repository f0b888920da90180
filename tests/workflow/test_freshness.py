"""The real Snakemake never prints a stale figure, and never loses a dataset."""

import os
import random
import shutil

import numpy as np
import pandas as pd
import pytest

import sfp
from tests import miniatures
from tests.helpers import sfp_says
from tests.projects import Project

RULE = """rule mine:
    input: "raw"
    output: dataset("mine")
    shell: "{SFP} pack {input} {output} --size 8"
"""
SUMMARY = "results/s/summary.csv"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("fresh") / "project")
    miniatures.save(
        {f"{n % 2}/{n}.jpg": miniatures.picture(n) for n in range(200)}, project.folder / "raw"
    )
    (project.folder / "raw/2").mkdir()
    project.add_rules(RULE)
    train = {"steps": 10, "batch_size": 16, "evaluations": 1}
    project.only(
        s={
            "experiments": {
                "e": {"dataset": "mine", "methods": ["ERM"], "seeds": [0], "train": train}
            }
        }
    )
    project.snakemake(SUMMARY)
    return project


@pytest.fixture
def again(finished, tmp_path):
    return Project(shutil.copytree(finished.folder, tmp_path / "copy"))


def other_rate(project):
    train = project.config["studies"]["s"]["experiments"]["e"]["train"]
    project.edit(
        {
            "studies": {
                "s": {
                    "experiments": {
                        "e": {"train": {"lr": 0.001 if train.get("lr", 0.1) == 0.1 else 0.1}}
                    }
                }
            }
        }
    )


def other_size(project):
    snakefile = project.folder / "Snakefile"
    snakefile.write_text(snakefile.read_text().replace("--size 8", "--size 12"))


def other_image(project):
    """Under its old time, as `cp -p` and rsync leave it."""
    path = min(project.folder.glob("raw/0/*"))
    before = path.stat()
    path.write_bytes(miniatures.picture(999))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def other_label(project):
    path = max(project.folder.glob("raw/0/*"))
    path.rename(project.folder / "raw/1" / path.name)


def first_images_of_a_class(project):
    miniatures.save(
        {f"2/{n}.jpg": miniatures.picture(500 + n) for n in range(9)}, project.folder / "raw"
    )


def cut_history(project):
    for path in project.results.glob("runs/*/history.csv"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:3]))


def move(project):
    project.__init__(
        project.folder.rename(project.folder.with_name(f"{project.folder.name}-moved"))
    )


def copy(project):
    project.__init__(
        shutil.copytree(
            project.folder,
            project.folder.with_name(f"{project.folder.name}-copy"),
            copy_function=shutil.copyfile,
        )
    )


def forget(project):
    for path in list(project.folder.rglob(".*")):
        if path.name == ".snakemake":
            shutil.rmtree(path)
        elif path.name in (".verified", ".snakemake_timestamp"):
            path.unlink()


def test_after_any_edits_the_summary_is_that_of_a_fresh_project(again, tmp_path):
    """Each edit comes after something that hides it from times and from Snakemake's records."""
    rng = random.Random(int(os.environ.get("SFP_TEST_SEED", 0)))
    edits = [
        other_rate,
        other_rate,
        other_size,
        other_image,
        other_label,
        first_images_of_a_class,
        cut_history,
    ]
    rng.shuffle(edits)
    for number, edit in enumerate(edits):
        for step in (*rng.sample([move, copy], 1), forget, edit):
            step(again)
        again.snakemake(SUMMARY)

        size = 12 if other_size in edits[: number + 1] else 8
        sfp_says("pack", again.folder / "raw", tmp_path / "data", "--size", size, "--workers", 1)
        spec = again.plan.trials("s", "e")[0].runs[0]
        fresh = sfp.train_spec(spec, tmp_path / "data", tmp_path / "fresh")
        wanted = fresh.table("predictions").query("split == 'test'").eval("label == predicted")
        assert pd.read_csv(again.folder / SUMMARY)["mean"][0] == pytest.approx(
            100 * wanted.mean(), abs=1e-3
        )
        run = sfp.load_run(
            again.results / "runs" / pd.read_csv(again.results / "s/runs.csv")["run"][0]
        )
        assert run.provenance["result"] == fresh.provenance["result"], edit.__name__


def test_a_changed_source_shows_in_the_status_and_the_partial_report(again):
    assert again.sfp("status").startswith("s: 1 done")
    other_label(again)
    assert again.sfp("status").startswith("s: 0 done") and "stale" in again.sfp("status")
    assert "Stale: the dataset's source has changed" in again.snakemake("s.partial")


def test_status_agrees_with_a_dry_run_after_the_rule_changes(again):
    other_size(again)
    assert again.planned(SUMMARY)[0]["mine"] == 1 and again.sfp("status").startswith("s: 0 done")


def test_a_dry_run_leaves_a_dataset_that_is_set_aside(again):
    folder = next(again.results.glob("data/mine-*"))
    kept = folder.rename(folder.with_name(f".{folder.name}.kept"))
    again.planned(SUMMARY)
    assert kept.exists() and not folder.exists()


def test_the_packed_dataset_survives_an_emptied_source_and_a_failed_rebuild(again):
    folder = next(again.results.glob("data/mine-*"))
    before = np.array(sfp.load_dataset(folder).images)
    for kind in (again.folder / "raw").iterdir():
        shutil.rmtree(kind)
    assert "is kept as it is" in again.snakemake(SUMMARY)
    other_size(again)
    assert "could not be rebuilt" in again.snakemake(SUMMARY, ok=False)
    assert np.array_equal(sfp.load_dataset(folder).images, before)
    assert again.planned(SUMMARY)[0]["mine"] == 1


def test_a_repeated_key_in_a_config_file_is_refused(again):
    (again.folder / "mine.yaml").write_text("style: {dpi: 90}\nstyle: {font_size: 9}")
    assert "line 2: the key 'style' appears twice" in again.snakemake(
        "-n", "--configfile", "mine.yaml", ok=False
    )
