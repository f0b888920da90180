"""What `sfp repair` does for classifiers that were fine-tuned on the tasks of `shortcuts`.

Each is repaired with 96 answers, simulated from the task's attributes, and with every true
attribute. A repair is given no test image: those only score what it hands back.
"""

import argparse
import itertools
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
import torch.nn.functional as F
from PIL import Image

from benchmarks.common import ROOT
from sfp.audit.appearance import plain_views
from sfp.audit.ask import SHEET, ask
from sfp.audit.features import DEFAULT_BACKBONE, Backbone, Features
from sfp.audit.repair import repair
from sfp.audit.trial import Request
from sfp.audit.user_images import GivenModel, UserImages
from sfp.core.files import read_json, write_json
from sfp.data import transforms
from sfp.data.packing.reading import Labelled
from sfp.deploy.answers import answered, read_usable
from sfp.deploy.readers.settings import Settings
from sfp.planning.project import read_plan
from sfp.store.datasets import Dataset, load_dataset

SIDE = 64
STEPS = 60
BATCH = 48
SEEN = 0.7  # of a task's training images. The rest join its validation images
FINAL_TASKS = ["glasses", "hat", "smiling", "brown_hair", "wavy_hair", "things"]


@dataclass(frozen=True)
class Pretrained:
    """A timm network, and how a user would fine-tune it."""

    tag: str
    arguments: dict[str, Any]
    rate: float


MODELS = {
    "resnet": Pretrained("resnet18.a1_in1k", {}, 2e-3),
    "vit": Pretrained("vit_tiny_patch16_224.augreg_in21k_ft_in1k", {"img_size": SIDE}, 2e-4),
}


@dataclass(frozen=True)
class StudyBackbone(Backbone):
    """Serves the features that the study has computed, which saves most of a repair's time."""

    data: Dataset
    content: np.ndarray

    def features(self, source: Labelled, images: pd.DataFrame) -> Features:
        rows = [int(Path(path).stem) for path in images["written"]]
        views = plain_views(self.data.images[row] for row in rows)
        return Features(views | {"content": self.content[rows]}, white=None)


class Task:
    """One of the study's datasets, written out as a user's files."""

    def __init__(self, data: Dataset, content: np.ndarray, folder: Path) -> None:
        self.data = data
        self.folder = folder
        self.backbone = StudyBackbone(DEFAULT_BACKBONE, None, data.images.shape[-1], data, content)
        table = data.index[["split", "label", "attribute"]].copy()
        table["path"] = [f"images/{row}.png" for row in table.index]
        is_unseen = np.random.RandomState(0).rand(len(table)) > SEEN
        table.loc[is_unseen & (table["split"] == "train"), "split"] = "val"
        self.table = table

    def write(self) -> None:
        """Write the images, and manifests with attributes, without them, and of the test."""
        if (self.folder / "test.csv").exists():
            return
        (self.folder / "images").mkdir(parents=True, exist_ok=True)
        for path, pixels in zip(self.table["path"], self.data.images, strict=True):
            Image.fromarray(pixels.transpose(1, 2, 0)).save(self.folder / path, compress_level=1)
        is_test = self.table["split"] == "test"
        given = self.table[~is_test]
        given.to_csv(self.folder / "true.csv", index=False)
        given.drop(columns="attribute").to_csv(self.folder / "answers.csv", index=False)
        self.table[is_test].to_csv(self.folder / "test.csv", index=False)

    def images(self, manifest: str) -> UserImages:
        source = Labelled(self.folder / f"{manifest}.csv")
        return UserImages(source, read_usable(source), self.backbone)

    def simulated_answers(self, seed: int) -> Path:
        """Ask, and answer from the true attributes."""
        out = self.folder / f"asked-{seed}"
        (out / SHEET).unlink(missing_ok=True)
        values = sorted(set(self.table["attribute"].astype(str)))
        ask(self.images("answers"), values, out, seed=seed)
        sheet = pd.read_csv(out / SHEET)
        sheet["attribute"] = sheet["path"].map(self.table.set_index("path")["attribute"])
        sheet.to_csv(out / SHEET, index=False)
        return out / SHEET

    def test_scores(self, model: Path) -> dict[str, float]:
        """Return a model's worst and mean accuracy over the true groups of the test."""
        images = answered(model, Settings({}), self.images("test").listed)
        groups = 100 * images.groupby(["label", "attribute"])["correct"].mean()
        return {"worst": float(groups.min()), "mean": float(groups.mean())}


def fine_tune(pretrained: Pretrained, task: Task, seed: int, out: Path) -> None:
    """Train a model by a user's usual loop, into a timm folder."""
    torch.manual_seed(seed)
    classes = [str(number) for number in range(len(task.data.meta.classes))]
    model: Any = timm.create_model(
        pretrained.tag, pretrained=True, num_classes=len(classes), **pretrained.arguments
    )
    model.pretrained_cfg |= {"input_size": (3, SIDE, SIDE), "crop_pct": 1.0}
    mean = torch.tensor(model.pretrained_cfg["mean"]).view(3, 1, 1)
    std = torch.tensor(model.pretrained_cfg["std"]).view(3, 1, 1)
    optimizer = torch.optim.AdamW(model.parameters(), pretrained.rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, pretrained.rate, STEPS, pct_start=0.1)

    labels = torch.tensor(task.data.column("label"))
    rows = np.flatnonzero(task.table["split"] == "train")
    for batch in rows[torch.randint(len(rows), (STEPS, BATCH))]:
        images = transforms.plain(torch.tensor(task.data.images[batch]), SIDE, filter="bicubic")
        optimizer.zero_grad()
        F.cross_entropy(model((images - mean) / std), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    timm.models.save_for_hf(
        model, str(out), {"label_names": classes}, pretrained.arguments, safe_serialization=True
    )


def measure(task: Task, network: str, seed: int) -> dict[str, Any]:
    """Train a model, and repair it in both ways. The result is kept for a later call."""
    model = task.folder / f"{network}-{seed}"
    kept = model.with_suffix(".json")
    if kept.exists():
        return read_json(kept)
    task.write()
    if not model.exists():
        fine_tune(MODELS[network], task, seed, model)

    before = task.test_scores(model)
    row: dict[str, Any] = {"task": task.folder.name, "model": network, "seed": seed}
    row |= {f"{metric}, before": value for metric, value in before.items()}
    for groups, answers in (("answers", task.simulated_answers(seed)), ("true", None)):
        out = model.with_name(f"{model.name}-{groups}")
        began = time.process_time()
        repair(
            Request(GivenModel(model, Settings({})), out, answers, seed=seed), task.images(groups)
        )
        row[f"CPU seconds, {groups}"] = time.process_time() - began
        is_repaired = read_json(out / "repair.json")["verdict"] == "repaired"
        after = task.test_scores(out) if is_repaired else before
        row[f"repaired, {groups}"] = is_repaired
        row |= {f"{metric}, {groups}": value for metric, value in after.items()}
    write_json(kept, row)
    return row


def stored_features(data: Dataset, results: Path) -> np.ndarray:
    """Return the features that the study computed for a dataset."""
    for meta in results.glob("features/*/meta.json"):
        if read_json(meta)["inputs"]["data"] == data.meta.digest:
            return np.asarray(np.load(meta.with_name("features.npy")))
    raise SystemExit(f"{data.folder} has no features. Run `snakemake shortcuts` first.")


def summarise(table: pd.DataFrame) -> None:
    """Print the share of the gap to true groups that answers close, and their largest loss."""
    print(table.round(1).to_string(index=False))
    for network, rows in table.groupby("model"):
        gains = rows[["worst, answers", "worst, true"]].sub(rows["worst, before"], axis=0)
        by_answers, by_truth = gains.mean()
        print(
            f"{network}: from {rows['worst, before'].mean():.1f}, the worst group gains "
            f"{by_answers:.1f} with answers and {by_truth:.1f} with true groups. "
            f"The least gain with answers is {gains['worst, answers'].min():+.1f}."
        )
        if by_truth > 0:
            print(f"Answers close {by_answers / by_truth:.0%} of the gap.")


def main() -> None:
    """Run the benchmark that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="after `snakemake shortcuts`")
    parser.add_argument("--work", type=Path, default=Path("results/benchmarks/repair"))
    tasks = [*(f"final_{name}" for name in FINAL_TASKS), "waterbirds"]
    parser.add_argument("--tasks", nargs="+", default=tasks, help="experiments of the study")
    parser.add_argument("--models", nargs="+", default=["resnet"], choices=MODELS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    options = parser.parse_args()

    plan = read_plan(ROOT)
    rows = []
    for name, network, seed in itertools.product(options.tasks, options.models, options.seeds):
        data = load_dataset(options.results / "data" / plan.data_of("shortcuts", name, 0))
        task = Task(data, stored_features(data, options.results), options.work / name)
        rows.append(measure(task, network, seed))
        print(rows[-1], flush=True)
    summarise(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
