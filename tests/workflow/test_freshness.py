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

pytestmark = pytest.mark.slow

RULE = """rule mine:
    input: "raw"
    output: dataset("mine")
    shell: "{SFP} pack {input:q} {output:q} --size 8"
"""
EXPERIMENT = {
    "dataset": "mine",
    "methods": ["ERM"],
    "seeds": [0],
    "train": {"steps": 10, "batch_size": 16, "evaluations": 1, "lr": 0.1},
}
SUMMARY = "results/s/summary.csv"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("fresh") / "project")
    pictures = {f"{n % 2}/{n}.jpg": miniatures.picture(n) for n in range(200)}
    miniatures.save(pictures, project.folder / "raw")
    (project.folder / "raw/2").mkdir()
    project.add_rules(RULE)
    project.only(s={"experiments": {"e": EXPERIMENT}})
    project.snakemake(SUMMARY)
    return project


@pytest.fixture
def again(finished, tmp_path):
    return Project(shutil.copytree(finished.folder, tmp_path / "copy"))


# Edits that change the numbers


def other_rate(project):
    """Switch between two rates, so that the second edit finds its run finished."""
    config = project.config
    train = config["studies"]["s"]["experiments"]["e"]["train"]
    train["lr"] = 0.001 if train["lr"] == 0.1 else 0.1
    project.write(config)


def other_size(project):
    snakefile = project.folder / "Snakefile"
    snakefile.write_text(snakefile.read_text().replace("--size 8", "--size 12"))


def other_image(project):
    """Replace an image under its old time, as `cp -p` and rsync do."""
    path = min(project.folder.glob("raw/0/*"))
    before = path.stat()
    path.write_bytes(miniatures.picture(999))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def other_label(project):
    path = max(project.folder.glob("raw/0/*"))
    path.rename(project.folder / "raw/1" / path.name)


def first_images_of_a_class(project):
    pictures = {f"2/{n}.jpg": miniatures.picture(500 + n) for n in range(9)}
    miniatures.save(pictures, project.folder / "raw")


def cut_history(project):
    for path in project.results.glob("runs/*/history.csv"):
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:3]))


# Ways to hide an edit from times and from Snakemake's records


def move(project):
    project.folder = project.folder.rename(f"{project.folder}-moved")


def copy(project):
    """Copy the project without its times."""
    place = project.folder.with_name(f"{project.folder.name}-copy")
    project.folder = shutil.copytree(project.folder, place, copy_function=shutil.copyfile)


def forget(project):
    shutil.rmtree(project.folder / ".snakemake")
    for name in (".verified", ".snakemake_timestamp"):
        for path in list(project.folder.rglob(name)):
            path.unlink()


def train_afresh(project, size, scratch):
    """Pack the project's images and train its one run, without the workflow."""
    sfp_says("pack", project.folder / "raw", scratch / "data", "--size", size, "--workers", 1)
    spec = project.plan.trials("s", "e")[0].runs[0]
    return sfp.train_spec(spec, scratch / "data", scratch / "fresh")


def test_after_any_edits_the_summary_is_that_of_a_fresh_project(again, tmp_path):
    rng = random.Random(int(os.environ.get("SFP_TEST_SEED", 0)))
    edits = [other_rate, other_rate, other_size, other_image, other_label]
    edits += [first_images_of_a_class, cut_history]
    rng.shuffle(edits)
    size = 8
    for edit in edits:
        rng.choice([move, copy])(again)
        forget(again)
        edit(again)
        if edit is other_size:
            size = 12
        again.snakemake(SUMMARY)

        fresh = train_afresh(again, size, tmp_path)
        is_right = fresh.table("predictions").query("split == 'test'").eval("label == predicted")
        summary = pd.read_csv(again.folder / SUMMARY)
        assert summary["mean"][0] == pytest.approx(100 * is_right.mean(), abs=1e-3)
        (name,) = pd.read_csv(again.results / "s/runs.csv")["run"]
        run = sfp.load_run(again.results / "runs" / name)
        assert run.provenance["result"] == fresh.provenance["result"], edit.__name__


def test_an_output_that_snakemake_has_forgotten_is_made_again_without_training(again):
    shutil.rmtree(again.folder / ".snakemake")
    assert again.planned(SUMMARY) == ({"check": 1, "collect": 1, "summary": 1}, [])


def test_a_changed_source_shows_in_the_status_and_the_partial_report(again):
    assert again.sfp("status").startswith("s: 1 done")
    other_label(again)
    said = again.sfp("status")
    assert said.startswith("s: 0 done")
    assert "stale" in said
    assert "1 of 1 runs to train" in said
    assert "source has changed" in again.snakemake("s.partial")


def test_status_agrees_with_a_dry_run_after_the_rule_changes(again):
    other_size(again)
    rules, _ = again.planned(SUMMARY)
    assert rules["mine"] == 1
    assert again.sfp("status").startswith("s: 0 done")


def test_status_does_not_call_runs_done_when_it_cannot_read_the_rules(again):
    again.add_rules("no_such_function()")
    with pytest.raises(SystemExit, match=r"(?s)--dry-run fails.*no_such_function"):
        again.sfp("status")


def test_a_dry_run_leaves_a_dataset_that_is_set_aside(again):
    folder = next(again.results.glob("data/mine-*"))
    kept = folder.rename(folder.with_name(f".{folder.name}.kept"))
    again.planned(SUMMARY)
    assert kept.exists()
    assert not folder.exists()


def test_the_packed_dataset_survives_an_emptied_source_and_a_failed_rebuild(again):
    folder = next(again.results.glob("data/mine-*"))
    before = np.array(sfp.load_dataset(folder).images)
    for class_folder in (again.folder / "raw").iterdir():
        shutil.rmtree(class_folder)
    said = again.snakemake(SUMMARY)
    assert "is kept as it is" in said
    assert "Nothing to be done" in said

    other_size(again)
    assert "could not be rebuilt" in again.snakemake(SUMMARY, ok=False)
    assert np.array_equal(sfp.load_dataset(folder).images, before)
    rules, _ = again.planned(SUMMARY)
    assert rules["mine"] == 1


def test_a_repeated_key_in_a_config_file_is_refused(again):
    (again.folder / "mine.yaml").write_text("style: {dpi: 90}\nstyle: {font_size: 9}")
    said = again.snakemake("-n", "--configfile", "mine.yaml", ok=False)
    assert "line 2: the key 'style' appears twice" in said
