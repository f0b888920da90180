"""Kill training with SIGKILL at seeded random moments, and compare with uninterrupted runs."""

import argparse
import itertools
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from timm.models._hub import save_for_hf

import sfp
import sfp.training.features
from sfp.core.files import stamp
from sfp.models.backbones import fetch_backbone
from sfp.specs.model import backbone_key
from sfp.store.freshness import features_folder, has_features, is_finished, run_folder
from sfp.store.weights import weights_file
from sfp.training.runner import import_training, train_run

BACKBONE = "test_resnet"
STRUCTURES: list[dict[str, Any]] = [
    {"name": "dense"},
    {"name": "sfp"},
    {"name": "sfp_c", "split": {"steps": 20, "vet_steps": 20}},
    {"name": "mrm"},
    {"name": "sparse", "keep": 0.5},
    {"name": "jtt", "first_length": 0.5},
    {"name": "dfr", "steps": 30},
    {"name": "sfp_update", "across_layers": True},
    {"name": "lff"},
    {"name": "xrm", "twin_steps": 20},
    {"name": "afr", "steps": 20},
    {"name": "jtt", "published": True, "upweight": 2},
    {"name": "dfr", "published": True},
    {"name": "sfp_authors"},
    {"name": "mod"},
    {"name": "cut", "steps": 30},
    {"name": "lisa"},
    {"name": "wla"},
]
OBJECTIVES = [
    {"name": "irm", "start_step": 15},
    {"name": "dro"},
    {"name": "erm"},
    {"name": "vrex", "start_step": 15},
    {"name": "balanced"},
]


def write_data(folder: Path) -> None:
    rng = np.random.RandomState(0)
    index = pd.DataFrame({name: rng.randint(2, size=120) for name in ("label", "env", "attribute")})
    index["split"] = np.repeat(["train", "val", "test"], 40)
    images = (
        rng.randint(128, size=(120, 3, 8, 8)) + 60 * index["label"].to_numpy()[:, None, None, None]
    )
    names = ["0", "1"]
    meta = sfp.Meta(classes=names, envs=names, attributes=names, augment="domainbed")
    sfp.write_dataset(folder, images.astype(np.uint8), index, meta)


def write_backbone(work: Path) -> None:
    """timm's smallest, with random weights."""
    model = timm.create_model(BACKBONE)
    model.pretrained_cfg = timm.get_pretrained_cfg(BACKBONE).to_dict() | {"input_size": (3, 16, 16)}  # type: ignore[union-attr]
    save_for_hf(model, str(work / BACKBONE), safe_serialization=True)
    for side in ("whole", "killed"):
        fetch_backbone(BACKBONE, weights_file(backbone_key(BACKBONE), work / side), work, False)


def spec_number(number: int) -> sfp.RunSpec:
    """13 and 5 share no factor, so 65 numbers in a row give every pair. A third are frozen."""
    train = {"steps": 30, "batch_size": 16, "lr": 0.01, "evaluations": 4}
    structure = STRUCTURES[number % len(STRUCTURES)]
    solved = structure["name"] == "afr" or structure == {"name": "dfr", "published": True}
    values = {
        "model": {"backbone": BACKBONE, "frozen": True} if number % 3 == 2 else {"widths": [8, 8]},
        "structure": structure,
        "objective": {"name": "erm"} if solved else OBJECTIVES[number % len(OBJECTIVES)],
        "train": train | {"optimizer": ["adam", "sgd"][number % 2]},
        "selection": "val_accuracy",
        "seed": number,
        "data": f"copy{number}",  # so that each frozen run has features of its own to compute
    }
    return sfp.RunSpec.model_validate(values)


def start(run: sfp.RunSpec, results: Path, data: Path) -> multiprocessing.process.BaseProcess:
    def train() -> None:
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        train_run(run, results, data, checkpoint_seconds=0)

    process = multiprocessing.get_context("fork").Process(target=train)
    process.start()
    return process


def outcome(run: sfp.RunSpec, results: Path) -> tuple[object, ...]:
    """The digest covers the weights, history, trace and predictions, byte for byte."""
    facts = sfp.load_run(run_folder(run, results)).provenance
    return facts["status"], facts["result"], facts["selected_step"]


def harass_features(run: sfp.RunSpec, work: Path, rng: random.Random, tally: Counter[str]) -> None:
    progress = features_folder(run, work / "killed") / "rows.txt"
    for _ in range(3):
        before, process = stamp(progress), start(run, work / "killed", work / "data")
        while process.is_alive() and stamp(progress) == before:
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 0.01))
        process.kill()
        process.join()
        if has_features(run, work / "killed", work / "data"):
            return
        tally.update(["kills", "in the feature job"])


def harass(run: sfp.RunSpec, work: Path, rng: random.Random, tally: Counter[str]) -> None:
    began = time.monotonic()
    start(run, work / "whole", work / "data").join()
    duration, folder = time.monotonic() - began, run_folder(run, work / "killed")
    if run.model.frozen and not has_features(run, work / "killed", work / "data"):
        harass_features(run, work, rng, tally)
    for aimed in (False, True) * 4:
        process = start(run, work / "killed", work / "data")
        writing = folder / f".checkpoint.bin.{process.pid}.partial"
        time.sleep(rng.uniform(0, 0.35 * duration))
        while aimed and process.is_alive() and not writing.exists():
            pass
        process.kill()
        process.join()
        if process.exitcode == -9 and not is_finished(run, work / "killed", work / "data"):
            tally.update(
                ["kills", run.structure.name, *["in a checkpoint write"] * writing.exists()]
            )
    start(run, work / "killed", work / "data").join()
    tally["resumes"] += (folder / "train.log").read_text().count("resumed at")
    if outcome(run, work / "killed") != outcome(run, work / "whole"):
        sys.exit(f"{run.name} differs from the uninterrupted run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="at least this many")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, tally = random.Random(options.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as work:
        import_training()
        torch.set_num_threads(1)
        sfp.training.features.PIXELS_ON_CPU = 1  # so that kills land between batches
        write_data(Path(work) / "data")
        write_backbone(Path(work))
        for number in itertools.count():
            if tally["kills"] >= options.kills and number >= len(STRUCTURES):
                break
            for run in spec_number(number).lineage():
                harass(run, Path(work), rng, tally)
    if not tally["resumes"]:
        sys.exit("no run resumed from a checkpoint, so nothing was tested")
    print(", ".join(f"{name}: {count}" for name, count in tally.most_common()))
    print(f"Over {number} methods, every result equals the uninterrupted one.")


if __name__ == "__main__":
    main()
