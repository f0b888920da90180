"""The short fine-tune that a repair tries, and the folder in which it runs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
import torch
from filelock import FileLock, Timeout
from torch import nn

import sfp
from sfp.audit import adjusted
from sfp.audit.groups import Groups
from sfp.audit.lesson import plan_lesson
from sfp.core.errors import UserError
from sfp.core.files import content_digest, digest, file_digest, write_atomic
from sfp.data.sources.fetch import CONFIGS
from sfp.deploy.readers.trained import Trained
from sfp.methods.base.pruning import Pruning
from sfp.models.masks import weights_digest
from sfp.store.datasets import Meta, write_dataset
from sfp.store.runs import Run
from sfp.training.runner import train_spec

# These were chosen on the development half of the study `shortcuts`.
STEPS = 40
STEPS_TO_CUT = 120
BATCH = 48
RATE_WITH_BATCH_NORM = 1e-3
RATE_WITHOUT = 1e-4


@contextmanager
def locked_work_folder(out: Path) -> Iterator[Path]:
    """Hold the folder beside `out` in which a repair works, and delete it once that has finished.

    After a failure it stays, so that the same command goes on from its checkpoint.
    """
    out = out.resolve()
    folder = out.with_name(f".{out.name}.training")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")  # the system frees it when its holder dies
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"another repair is writing to {out}. Wait for it, or give another --out."
        ) from None
    try:
        yield folder
        shutil.rmtree(folder)
    finally:
        lock.release()


def fine_tune(
    network: Trained, training: pd.DataFrame, groups: Groups, work: Path, shrink: float, seed: int
) -> Run:
    """Train a copy of the network, in a part of `work` that is named for all that it is made from.

    Args:
        network: The user's model. It is not changed.
        training: The `file` and class `number` of each training image.
        groups: The groups of the source's images.
        work: The locked work folder.
        shrink: The share of inner channels to prune, or 0.
        seed: Of the draws and the crops.
    """
    steps = STEPS_TO_CUT if shrink else STEPS
    lesson = plan_lesson(
        training,
        groups,
        accuracy_on=partial(_accuracy, network),
        draw_count=steps * BATCH,
        seed=seed,
    )
    arrays = {"draws": lesson.draws, "offsets": lesson.offsets}
    stored_lesson = safetensors.numpy.save(arrays)
    train = _train_settings(network, steps, lesson.crops)
    made_from = {
        "sfp": sfp.__version__,
        "model": _model_digest(network),
        "images": [file.digest() for file in lesson.images["file"]],
        "labels": lesson.images["number"].tolist(),
        "lesson": content_digest(stored_lesson),
        "train": [train, shrink, seed],
    }
    folder = work / digest(made_from, 16)
    lesson_file = folder / "lesson.safetensors"
    data_folder = folder / "data" / "own"
    write_atomic(lesson_file, stored_lesson)
    _write_images(network, lesson.images, data_folder)

    source = network.source
    spec = {
        "model": {
            "start_from": str(source.file.absolute()),
            "options": source.settings.flags(),
            "gates": bool(shrink),
        },
        "structure": _structure(lesson_file, shrink),
        "train": train,
        "seed": seed,
    }
    with redirect_stdout(None):  # the run has its log, and a bar
        return train_spec(spec, data_folder, folder)


def _train_settings(network: Trained, steps: int, crops: bool) -> dict[str, object]:
    """Return the `train` part of the fine-tune's spec."""
    has_batch_norm = any(isinstance(each, nn.BatchNorm2d) for each in network.modules())
    return {
        "steps": steps,
        "batch_size": BATCH,
        "optimizer": "adam",
        "lr": RATE_WITH_BATCH_NORM if has_batch_norm else RATE_WITHOUT,
        "weight_decay": 0,
        "augment": "crop" if crops else "none",
        "evaluations": 1,
        "scored_images": 1,
    }


@torch.no_grad()
def _accuracy(network: Trained, images: pd.DataFrame) -> float:
    """Return the share of some training images that the network gets right."""
    answers = []
    for start in range(0, len(images), BATCH):
        files = images["file"].iloc[start : start + BATCH]
        pixels = np.stack([network.pixels(file) for file in files])
        inputs = torch.tensor(pixels) / 255
        logits = network.eval()(inputs)
        answers += logits.argmax(dim=1).tolist()
    return float(np.mean(images["number"] == answers))


def _model_digest(network: Trained) -> str:
    """Hash all that decides a model's answers: its weights, config files, settings and code."""
    source = network.source
    files = [source.file.with_name(name) for name in CONFIGS]
    if "network" in source.settings:
        files.append(Path(source.settings["network"]))
    contents = {}
    for file in files:
        if file.is_file():
            contents[file.name] = file_digest(file)
    weights = weights_digest(network.state_dict())
    settings = repr(dict(source.settings))
    return digest([weights, contents, settings], 16)


def _write_images(network: Trained, images: pd.DataFrame, folder: Path) -> None:
    """Write the images as a dataset, prepared as the model prepares them."""
    # A run must have something to score. The repair is judged later, from its own files.
    first_image_thrice = images.iloc[[0, 0, 0]]
    stand_ins = first_image_thrice.assign(split=["val", "val", "test"])
    training = images.assign(split="train")
    rows = pd.concat([training, stand_ins], ignore_index=True)
    index = pd.DataFrame({"split": rows["split"], "label": rows["number"]})
    meta = Meta(classes=network.classes, fit=network.fit)
    pixels = map(network.pixels, rows["file"])
    write_dataset(folder, pixels, index, meta)


def _structure(lesson: Path, shrink: float) -> dict[str, object]:
    """Return the spec of the plug-in that follows the lesson, and prunes if it is asked to."""
    options = {"lesson": str(lesson)}
    if not shrink:
        return {"file": adjusted.__file__, "cls": "Adjusted", "options": options}
    pruning = Pruning(name="pruning", prune=shrink, rank="taylor")
    options |= pruning.model_dump(exclude={"name"})
    return {"file": adjusted.__file__, "cls": "AdjustedAndCut", "options": options}
