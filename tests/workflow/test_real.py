"""The recipe for photographs, on a tiny backbone, as a user extends it."""

import pandas as pd
import pytest

import sfp
from tests.helpers import toy_images, toy_index, write_toy


@pytest.mark.slow
def test_the_recipe_is_a_whole_experiment_that_reads_no_group_label(project, backbones):
    index = toy_index()
    write_toy(project.folder / "plain", index, toy_images(index), drop=["attribute", "env"])
    project.add_rules('rule mine:\n output: dataset("mine")\n shell: "cp -r plain {output}"')
    # The study shares its name with the folder of stored features, as one of version 0.1 could.
    project.add_study("features", "experiments: {e: {extends: real.frozen, dataset: mine}}")
    short = {
        "model": {"backbone": "tiny_vit"},
        "seeds": [0],
        "search": {"budget": 2},
        "train": {"steps": 20},
        "shortcut_report": True,
    }
    project.edit(
        {"data_dir": str(backbones), "studies": {"features": {"experiments": {"e": short}}}}
    )
    rules = project.planned("features")[0]
    assert (rules["compute_features"], rules["train_heads"], rules["train"]) == (1, 1, 0)
    project.snakemake("features")
    runs = pd.read_csv(project.results / "features/runs.csv")
    assert set(runs["group_labels"]) == {"none"} and set(runs["status"]) == {"done"}
    assert runs.groupby("method").size().tolist() == [2] * 8
    assert len(list(project.results.glob("runs/linear_split-*"))) == 1
    html = (project.results / "features/report.html").read_text()
    assert "ERM beside SFP-C" in html and "class-activation maps" in html
    assert project.planned("features") == ({}, [])
    assert "Nothing to delete" in project.sfp("clean")

    # A run's result does not depend on the neighbours that it had in its job.
    run = sfp.load_run(project.results / "runs" / runs["run"].iloc[-1])
    for name in ("weights", "features"):
        (project.folder / "alone").mkdir(exist_ok=True)
        (project.folder / "alone" / name).symlink_to(project.results / name)
    alone = sfp.train_spec(run.spec, project.folder / "plain", project.folder / "alone")
    assert alone.provenance["result"] == run.provenance["result"]
