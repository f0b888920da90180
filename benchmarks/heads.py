"""Searches over heads on stored features, beside a plain loop and a backbone at each step."""

import itertools
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import yaml

import sfp
from benchmarks.common import CORES, ROOT, python, snakemake, timed
from sfp.devices.hardware import Hardware
from sfp.methods.base.task import Task
from sfp.planning.project import init_project, read_plan
from sfp.store.freshness import features_folder
from sfp.training.loop import Trainer

TIMED_STEPS = 10


def _search(project: Path, points: int) -> list[sfp.RunSpec]:
    """The recipe for photographs, for ERM alone and on data that need no download."""
    experiment: dict[str, Any] = {"extends": "real.frozen", "dataset": "fcmnist_5k"}
    experiment |= {"methods": ["ERM"], "search": {"budget": points}, "selection": "val_accuracy"}
    experiment |= {"model": {"backbone": "resnet18.a1_in1k"}, "train": {"image_size": 64}}
    study = {"experiments": {"e": experiment}, "tables": {"t": {}}}
    (project / "studies" / "example.yaml").write_text(yaml.safe_dump(study))
    return list(read_plan(project).runs("example").values())


def heads(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    project, table = work / "project", "results/example/tables/t.csv"
    init_project(project)
    runs = _search(project, 16)
    snakemake("example.data", cwd=project)
    ours = timed(lambda: snakemake(table, cwd=project))
    usual = len(runs) * _with_the_backbone(runs[0], project / "results")
    yield (
        f"{len(runs)} heads, features included: {ours:.0f} s; with the backbone at every step, "
        f"{usual:,.0f} s: {usual / ours:.0f} times as fast"
    )

    (project / "results" / "runs").rename(project / "earlier")
    runs = _search(project, 80)
    ours = timed(lambda: snakemake(table, cwd=project))
    plain = timed(lambda: python("-m", "benchmarks.heads", project, cwd=ROOT))
    yield (
        f"{len(runs)} heads on stored features, to their table: {ours:.0f} s on {CORES} cores; "
        f"in one plain process, {plain:.0f} s: {ours / plain:.2f} times that"
    )


def _with_the_backbone(run: sfp.RunSpec, results: Path) -> float:
    """Seconds for one head's steps on all cores, from a few that are timed."""
    spec = run.replace(model=run.model.replace(frozen=False))
    data = sfp.load_dataset(results / "data" / run.data)
    trainer = Trainer(Task(spec, data, Hardware.detect(), results))
    for parameter in trainer.structure.network.backbone_parameters():
        parameter.requires_grad_(False)
    steps = trainer.steps()
    next(steps)
    seconds = timed(lambda: [float(loss) for loss in itertools.islice(steps, TIMED_STEPS)])
    return seconds / TIMED_STEPS * trainer.task.steps


def plain_fits(project: Path) -> None:
    """As one would write them by hand: nothing is checked, counted by group or stored."""
    runs = list(read_plan(project).runs("example").values())
    data = sfp.load_dataset(project / "results" / "data" / runs[0].data)
    stored = features_folder(runs[0], project / "results") / "features.npy"
    features, labels = torch.tensor(np.load(stored)), torch.tensor(data.column("label"))
    train = torch.tensor(data.rows("train"))
    features = F.normalize((features - features[train].mean(0)) / (features[train].std(0) + 1e-6))
    for run in runs:
        torch.manual_seed(run.seed)
        head = torch.nn.Linear(features.shape[1], len(data.meta.classes))
        optimizer = torch.optim.Adam(head.parameters(), weight_decay=run.train.weight_decay)
        steps = run.length(len(train))
        for step in range(steps):
            rate = run.train.lr * (1 + math.cos(math.pi * step / steps)) / 2
            optimizer.param_groups[0]["lr"] = rate
            rows = train[torch.randint(len(train), (run.train.batch(len(train)),))]
            optimizer.zero_grad()
            F.cross_entropy(head(features[rows]), labels[rows]).backward()
            optimizer.step()
        right = head(features).argmax(1) == labels
        print([right[data.rows(split)].float().mean() for split in ("val", "test")])


if __name__ == "__main__":
    plain_fits(Path(sys.argv[1]))
