"""What `sfp repair` does for classifiers that were fine-tuned on the tasks of `shortcuts`."""

import argparse
import contextlib
import io
import itertools
import resource
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
import torch.nn.functional as F
from PIL import Image

from benchmarks.common import ROOT, timed
from sfp.cli import main as sfp
from sfp.core.files import read_json
from sfp.data import transforms
from sfp.planning.project import read_plan
from sfp.store.datasets import Dataset, load_dataset

SIDE, STEPS, BATCH = 64, 60, 48
SEEN = 0.7  # of a task's training images. The rest join its validation images
MODELS: dict[str, Any] = {  # with their arguments and rates
    "resnet": ("resnet18.a1_in1k", {}, 2e-3),
    "vit": ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", {"img_size": SIDE}, 2e-4),
}
TASKS = "glasses hat smiling brown_hair wavy_hair things control_wavy control_noisy".split()


def manifests(data: Dataset, folder: Path) -> pd.DataFrame:
    """true.csv has every image's attribute. found.csv has the test's alone, to score by."""
    table = data.index.assign(path=[f"{row}.png" for row in data.index.index])
    unseen = (np.random.RandomState(0).rand(len(table)) > SEEN) & (table["split"] == "train")
    table["split"] = table["split"].mask(unseen, "val")
    folder.mkdir(parents=True, exist_ok=True)
    for path, image in zip(table["path"], data.images, strict=True):
        Image.fromarray(image.transpose(1, 2, 0)).save(folder / path, compress_level=1)
    table.to_csv(folder / "true.csv", index=False)
    known = table["attribute"].astype(str).where(table["split"] == "test")
    table.assign(attribute=known).to_csv(folder / "found.csv", index=False)
    return table


def fine_tune(name: str, data: Dataset, rows: np.ndarray, seed: int, out: Path) -> None:
    """By a user's usual loop, into a timm folder."""
    torch.manual_seed(seed)
    (tag, arguments, rate), labels = MODELS[name], torch.tensor(data.column("label"))
    model: Any = timm.create_model(tag, True, num_classes=len(data.meta.classes), **arguments)
    model.pretrained_cfg |= {"input_size": (3, SIDE, SIDE), "crop_pct": 1.0}
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, STEPS, pct_start=0.1)
    for batch in rows[torch.randint(len(rows), (STEPS, BATCH))]:
        images = transforms.plain(torch.tensor(data.images[batch]), SIDE, filter="bicubic")
        optimizer.zero_grad()
        F.cross_entropy(model((images - mean) / std), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    about = {"label_names": list(map(str, range(len(data.meta.classes))))}
    timm.models.save_for_hf(model, str(out), about, arguments, safe_serialization=True)


def repaired(model: Path, manifest: Path, seed: int) -> dict[str, Any]:
    out = model.with_name(f"{model.name}-{manifest.stem}")
    command = ["repair", model, manifest, "--out", out, "--seed", seed]
    with contextlib.redirect_stdout(io.StringIO()):
        seconds = 0 if out.exists() else timed(lambda: sfp(list(map(str, command))))
    facts = read_json(out / "repair.json")
    groups = pd.DataFrame(facts["looks"]).query("kind == 'group'")
    return {
        "worst before": groups["old"].min(),
        "mean before": groups["old"].mean(),
        f"worst, {manifest.stem}": groups["new"].min(),
        f"mean, {manifest.stem}": groups["new"].mean(),
        f"by, {manifest.stem}": facts["repair"],
        f"seconds, {manifest.stem}": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="after `snakemake shortcuts.data`")
    parser.add_argument("--tasks", nargs="+", default=[f"final_{task}" for task in TASKS])
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    options, plan, rows = parser.parse_args(), read_plan(ROOT), []
    for seed, name, task in itertools.product(options.seeds, options.models, options.tasks):
        data = load_dataset(options.results / "data" / plan.data_folder(task))
        folder = options.results / "benchmarks" / "repair" / task
        table, model = manifests(data, folder / "images"), folder / f"{name}-{seed}"
        if not model.exists():
            fine_tune(name, data, np.flatnonzero(table["split"] == "train"), seed, model)
        row = {"task": task, "model": name, "seed": seed}
        for groups in ("found", "true")[: 1 if "control" in task else 2]:
            row |= repaired(model, folder / "images" / f"{groups}.csv", seed)
        print(row, flush=True)
        rows.append(row)

    print(pd.DataFrame(rows).round(1).to_string(index=False))
    for name, own in pd.DataFrame(rows).query("~task.str.contains('control')").groupby("model"):
        before, found, true = own[["worst before", "worst, found", "worst, true"]].mean()
        closed = (found - before) / (true - before or np.nan)
        print(f"{name}: {before:.1f} to {found:.1f}; true groups {true:.1f}: {closed:.0%} closed")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")


if __name__ == "__main__":
    main()
