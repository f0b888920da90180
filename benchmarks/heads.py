"""Searches over heads on stored features, beside a plain loop and a backbone at each step."""

import itertools
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import yaml

import sfp
from benchmarks.common import CORES, ROOT, python, snakemake, timed
from sfp.devices.hardware import Hardware
from sfp.methods.base.task import Task
from sfp.planning.new_project import init_project
from sfp.planning.project import read_plan
from sfp.store.freshness import features_folder
from sfp.training.loop import Trainer

TIMED_STEPS = 10
TABLE = "results/example/tables/t.csv"


def heads(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """Time a small search with its features, and then a large one on the stored features."""
    project = work / "project"
    init_project(project)
    runs = _write_search(project, points=16)
    snakemake("example.data", cwd=project)
    ours = timed(lambda: snakemake(TABLE, cwd=project))
    usual = len(runs) * _seconds_with_the_backbone(runs[0], project / "results")
    yield (
        f"{len(runs)} heads, features included: {ours:.0f} s; with the backbone at every step, "
        f"{usual:,.0f} s: {usual / ours:.0f} times as fast"
    )

    (project / "results" / "runs").rename(project / "earlier")
    runs = _write_search(project, points=80)
    ours = timed(lambda: snakemake(TABLE, cwd=project))
    plain = timed(lambda: python("-m", "benchmarks.heads", project, cwd=ROOT))
    yield (
        f"{len(runs)} heads on stored features, to their table: {ours:.0f} s on {CORES} cores; "
        f"in one plain process, {plain:.0f} s: {ours / plain:.2f} times that"
    )


def _write_search(project: Path, points: int) -> list[sfp.RunSpec]:
    """Write the recipe for photographs, for ERM on data that need no download. Return its runs."""
    experiment = {
        "extends": "real.frozen",
        "dataset": "fcmnist_5k",
        "methods": ["ERM"],
        "search": {"budget": points},
        "selection": "val_accuracy",
        "model": {"backbone": "resnet18.a1_in1k"},
        "train": {"image_size": 64},
    }
    study = {"experiments": {"e": experiment}, "tables": {"t": {}}}
    (project / "studies" / "example.yaml").write_text(yaml.safe_dump(study))
    return list(read_plan(project).runs("example").values())


def _seconds_with_the_backbone(run: sfp.RunSpec, results: Path) -> float:
    """Estimate one head's time on all cores without stored features, from a few of its steps."""
    spec = run.replace(model=run.model.replace(frozen=False))
    data = sfp.load_dataset(results / "data" / run.data)
    trainer = Trainer(Task(spec, data, Hardware.detect(), results))
    for parameter in trainer.structure.network.backbone_parameters():
        parameter.requires_grad_(False)
    steps = trainer.steps()
    next(steps)  # which warms up
    seconds = timed(lambda: [float(loss) for loss in itertools.islice(steps, TIMED_STEPS)])
    return seconds / TIMED_STEPS * trainer.task.steps


def plain_fits(project: Path) -> None:
    """Fit the heads as one would by hand: nothing is checked, counted by group or stored."""
    runs = list(read_plan(project).runs("example").values())
    data = sfp.load_dataset(project / "results" / "data" / runs[0].data)
    stored = features_folder(runs[0], project / "results") / "features.npy"
    features = torch.tensor(np.load(stored))
    labels = torch.tensor(data.column("label"))
    train = torch.tensor(data.rows("train"))
    centred = features - features[train].mean(0)
    features = F.normalize(centred / (features[train].std(0) + 1e-6))

    for run in runs:
        head = _plain_fit(run, features[train], labels[train], len(data.meta.classes))
        is_right = head(features).argmax(1) == labels
        print([is_right[data.rows(split)].float().mean() for split in ("val", "test")])


def _plain_fit(
    run: sfp.RunSpec, features: torch.Tensor, labels: torch.Tensor, classes: int
) -> torch.nn.Linear:
    torch.manual_seed(run.seed)
    images, width = features.shape
    head = torch.nn.Linear(width, classes)
    optimizer = torch.optim.Adam(head.parameters(), weight_decay=run.train.weight_decay)
    steps = run.length(images)
    for step in range(steps):
        cosine = (1 + math.cos(math.pi * step / steps)) / 2
        optimizer.param_groups[0]["lr"] = run.train.lr * cosine
        rows = torch.randint(images, [run.train.batch(images)])
        optimizer.zero_grad()
        F.cross_entropy(head(features[rows]), labels[rows]).backward()
        optimizer.step()
    return head


if __name__ == "__main__":
    plain_fits(Path(sys.argv[1]))
