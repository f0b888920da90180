"""The whole paper DAG, as `paper.rehearsal` on miniatures."""

import contextlib
import re
import shutil

import pandas as pd
import pytest
import torchvision
from safetensors.torch import save_file

from sfp.cli.training_jobs import sample as sample_dataset
from sfp.data.builders.build import build
from sfp.data.sources.catalog import SOURCES
from sfp.data.sources.fetch import fetch
from sfp.planning.outputs import Outputs
from sfp.planning.rehearsal import source_of_sample
from sfp.report.figures import canvas
from sfp.report.study import live_output
from sfp.training.runner import train_run
from tests import miniatures
from tests.helpers import run_command
from tests.projects import Project

FIGURES = [f"fig{number}" for number in "08a 08b 09 10 11 12 13 14 15 16a 16b 17".split()]
FIGURES += ["theory", "bias", "sparsity", "sensitivity"]
# Runs on other datasets are trained here, which saves a score of jobs that each import torch.
BY_JOBS = ("sample.waterbirds",)
KEEP_THEIR_NETWORK = ("colored_ceiling", "waterbirds_free")  # the second lacks its weights
REHEARSAL = "paper/rehearsal"


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("paper") / "project")
    raw = miniatures.data_dir(project.folder / "raw")
    save_file(torchvision.models.resnet18().state_dict(), raw / "resnet18.tv_in1k.safetensors")
    config = project.plan.config.dump() | {"default_study": "paper"}
    config["studies"] = {"paper": config["studies"]["paper"]}
    for name, experiment in config["studies"]["paper"]["experiments"].items():  # to spare CI
        experiment["seeds"] = [0, 1] if name == "mild" else [0]
        experiment["holdout"] = experiment["holdout"][-1:]
        experiment["train"]["image_size"] = 8
        if "widths" in experiment["model"]:
            experiment["model"]["widths"] = [8] * len(experiment["model"]["widths"])
        elif experiment["model"]["name"] != "mlp" and name not in KEEP_THEIR_NETWORK:
            experiment["model"] = {"name": "convnet", "widths": [8, 8]}
        if name == "waterbirds":
            experiment["model"] = {"name": "resnet18", "pretrained": "resnet18.tv_in1k"}
    for recipe in config["datasets"].values():
        recipe |= {"size": 16} if "size" in recipe else {}
    project.write(config | {"data_dir": str(raw)})

    with contextlib.chdir(project.folder):
        plan = project.plan
        for source in SOURCES:
            fetch(source, raw, project.results, may_download=False)
        for sample in set(plan.datasets(REHEARSAL).values()):
            build(plan.recipes()[source_of_sample(sample)], project.results)
            sample_dataset(plan, sample)
            Outputs(plan, project.results).record("sample", sample)
        for run in plan.runs(
            REHEARSAL
        ).values():  # each search has one point, so its winner is known
            if not run.data.startswith(BY_JOBS):
                train_run(run, project.results)
    project.log = project.snakemake("paper.rehearsal")
    project.out = project.results / REHEARSAL
    yield project
    shutil.rmtree(project.results / "runs")  # several gigabytes


@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_is_drawn_stamped_and_fits(paper, name, monkeypatch):
    assert len(pd.read_csv(paper.out / "figures" / f"{name}.csv"))
    assert (paper.out / "figures" / f"{name}.png").exists()
    pdf = (paper.out / "figures" / f"{name}.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf

    def inspect(drawn, stem):
        figure = drawn.figure
        figure.draw_without_rendering()
        box = figure.get_tightbbox()
        assert figure.get_figwidth() in (3.33, 7.0)
        assert (
            min(box.x0, box.y0, figure.get_figwidth() - box.x1, figure.get_figheight() - box.y1)
            > -0.02
        )
        stamps.append(figure.get_supxlabel())

    stamps = []
    monkeypatch.setattr(canvas.Canvas, "save", inspect)
    monkeypatch.chdir(paper.folder)
    live_output(paper.plan, REHEARSAL).figure(name)
    assert "A rehearsal" in stamps[0]


def test_every_run_finished_and_none_is_the_real_studys(paper):
    runs = pd.read_csv(paper.out / "runs.csv")
    absent = runs["experiment"] == "waterbirds_free"
    assert set(runs["status"][~absent]) == {"done"} and set(runs["status"][absent]) == {"missing"}
    assert "resnet50.tv_in1k not found, and download is false" in paper.log
    assert not set(runs["run"]) & set(paper.plan.runs("paper"))


def test_the_table_has_every_pair_on_three_datasets_and_their_ceilings(paper):
    table = pd.read_csv(paper.out / "tables" / "pairs.csv")
    sizes = table.groupby("experiment")["mean"].count()
    assert sizes[["pairs", "colored_object", "scene_object"]].tolist() == [16] * 3
    assert sizes[["unbiased", "colored_ceiling", "scene_ceiling"]].all()
    assert set(table.query("method == 'SFP+DRO'")["channels_removed"]) == {50}


def test_no_claim_is_judged_on_a_miniature_but_each_has_a_figure(paper):
    claims = pd.read_csv(paper.out / "tables" / "claims.csv")
    assert set(claims.filter(like="verdict").stack().dropna()) == {"not run"}
    assert claims.filter(like="mean").notna().any(axis=1).all()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_every_table_compiles(paper, tmp_path):
    inputs = "".join(rf"\input{{{path}}}\clearpage" for path in paper.out.glob("tables/*.tex"))
    (tmp_path / "p.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{inputs}\end{{document}}"
    )
    assert "Output written" in run_command("pdflatex", "-halt-on-error", "p.tex", cwd=tmp_path)


def test_the_report_needs_no_other_file(paper):
    html = (paper.out / "report.html").read_text()
    assert all(f"<b>{name}.</b>" in html for name in FIGURES)
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', html)
    )
    assert "Not drawn" not in html and "Measured bias" in html and "peak memory" in html
