"""The whole paper DAG, as `paper.rehearsal` on miniatures."""

import contextlib
import re
import shutil

import pandas as pd
import pytest
import torchvision
from safetensors.torch import save_file

from sfp.cli.jobs import sample as sample_dataset
from sfp.data.builders.build import build
from sfp.data.sources.catalog import SOURCES
from sfp.data.sources.fetch import fetch
from sfp.planning.rehearsal import source_of_sample
from sfp.report.figures.canvas import Canvas
from sfp.report.output import live_output
from sfp.specs.figure import title_of
from sfp.training.runner import train_run
from tests import miniatures
from tests.helpers import run_command
from tests.projects import Project
from tests.report.drawing import layout_faults

pytestmark = pytest.mark.slow

FIGURES = [f"fig{number}" for number in "08a 08b 09 10 11 12 13 14 15 16a 16b 17".split()]
FIGURES.append("theory")
# Runs on other datasets are trained here, which saves a score of jobs that each import torch.
BY_JOBS = ("sample.waterbirds",)
LACKS_ITS_WEIGHTS = "office_irm"
REHEARSAL = "paper/rehearsal"


def make_tiny(name, experiment):
    """Shrink an experiment's network and seeds, to spare CI."""
    experiment["seeds"] = [0, 1] if name == "light_l2_published" else [0]
    experiment["holdout"] = experiment["holdout"][-1:]
    experiment["train"]["image_size"] = 8
    model = experiment["model"]
    if name == "waterbirds":
        experiment["model"] = {"name": "resnet18", "pretrained": "resnet18.tv_in1k"}
    elif name == LACKS_ITS_WEIGHTS:
        experiment["model"] = {"name": "resnet50", "pretrained": "resnet50.tv_in1k"}
    elif model["name"] == "vgg11":
        model["widths"] = [8] * len(model.get("widths", range(8)))
    elif model["name"] != "mlp":
        experiment["model"] = {"name": "convnet", "widths": [8, 8]}


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("paper") / "project")
    raw = miniatures.data_dir(project.folder / "raw")
    save_file(torchvision.models.resnet18().state_dict(), raw / "resnet18.tv_in1k.safetensors")
    config = project.plan.config.dump() | {"default_study": "paper", "data_dir": str(raw)}
    config["studies"] = {"paper": config["studies"]["paper"]}
    for name, experiment in config["studies"]["paper"]["experiments"].items():
        make_tiny(name, experiment)
    for recipe in config["datasets"].values():
        if "size" in recipe:
            recipe["size"] = 16
    project.write(config)

    with contextlib.chdir(project.folder):
        plan = project.plan
        plan.unavailable.add("resnet50.tv_in1k")
        for source in SOURCES:
            fetch(source, raw, project.results, may_download=False)
        for sample in set(plan.datasets(REHEARSAL).values()):
            build(plan.recipes()[source_of_sample(sample)], project.results)
            sample_dataset(plan, sample)
        for run in plan.runs(REHEARSAL).values():  # a search of one point has a known winner
            if not run.data.startswith(BY_JOBS):
                train_run(run, project.results)
    project.log = project.snakemake("paper.rehearsal")
    project.out = project.results / REHEARSAL
    project.launched = plan
    yield project
    shutil.rmtree(project.results / "runs")  # they are large


@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_is_drawn_stamped_and_fits(paper, name, monkeypatch):
    assert len(pd.read_csv(paper.out / "figures" / f"{name}.csv"))
    assert (paper.out / "figures" / f"{name}.png").exists()
    pdf = (paper.out / "figures" / f"{name}.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf

    save = Canvas.save
    stamps = []

    def save_and_inspect(canvas, *paths):
        save(canvas, *paths)
        assert canvas.figure.get_figwidth() in (3.33, 7.0)
        assert layout_faults(canvas) == []
        stamps.append(canvas.figure.get_supxlabel())

    monkeypatch.setattr(Canvas, "save", save_and_inspect)
    monkeypatch.chdir(paper.folder)
    live_output(paper.launched, REHEARSAL).write_figure(name)
    assert "Rehearsal" in stamps[0]


def test_every_run_finished_and_none_is_the_real_studys(paper):
    runs = pd.read_csv(paper.out / "runs.csv")
    lacking = runs["experiment"] == LACKS_ITS_WEIGHTS
    assert set(runs["status"][~lacking]) == {"done"}
    assert "done" not in set(runs["status"][lacking])
    assert "resnet50.tv_in1k cannot be had" in paper.log
    assert "resnet50.tv_in1k" in (paper.out / "figures" / "fig14.caption.txt").read_text()
    assert not set(runs["run"]) & set(paper.plan.runs("paper"))


def test_the_table_of_objects_has_every_method_on_three_datasets_in_three_settings(paper):
    table = pd.read_csv(paper.out / "tables" / "objects.csv")
    sizes = table.groupby("experiment")["mean"].count()
    assert sorted(sizes) == [3] * 6 + [4] * 3  # the digits have MRM too


def test_no_claim_is_judged_on_a_miniature_but_each_has_a_figure(paper):
    claims = pd.read_csv(paper.out / "tables" / "claims.csv")
    assert set(claims.filter(like="verdict").stack().dropna()) == {"not run"}
    has_figure = claims.filter(like="mean").notna().any(axis=1)
    assert (~has_figure).sum() == 1  # OfficeHome's


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_every_table_compiles(paper, tmp_path):
    inputs = "".join(rf"\input{{{path}}}\clearpage" for path in paper.out.glob("tables/*.tex"))
    (tmp_path / "p.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{inputs}\end{{document}}"
    )
    assert "Output written" in run_command("pdflatex", "-halt-on-error", "p.tex", cwd=tmp_path)


def test_the_report_needs_no_other_file(paper):
    html = (paper.out / "report.html").read_text()
    assert all(f"<h3>{title_of(name)}</h3>" in html for name in FIGURES)
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', html)
    )
    assert "Not drawn" not in html and "Measured bias" in html and "peak memory" in html
