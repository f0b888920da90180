"""The short fine-tune that a repair tries, and the folder in which it runs.

A model usually knows its few rare training images by heart, so that even groups alone teach it
nothing. Three things together get past that: random crops make those images new again, they are
drawn more often, and the logits are adjusted by more than the shortcut's own strength.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
from filelock import FileLock, Timeout
from torch import nn

import sfp
from sfp.audit import adjusted
from sfp.audit.groups import Groups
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
EVENING = 0.5  # an image is drawn in proportion to its group's size to the minus this
STRENGTH = 1.5  # of the adjustment, where 1 is the shortcut's own


@dataclass(frozen=True)
class Lesson:
    """What a fine-tune trains on.

    Attributes:
        images: The `file` and class `number` of each image that is drawn.
        draws: Positions in `images`, as many as training takes.
        offsets: Images x classes, added to the logits in training.
    """

    images: pd.DataFrame
    draws: np.ndarray
    offsets: np.ndarray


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


def plan_lesson(training: pd.DataFrame, groups: Groups, draw_count: int, seed: int) -> Lesson:
    """Draw from the training images, which have a `file` and a class `number`, and adjust them."""
    numbers = training["number"].to_numpy()
    shares = groups.shares.loc[training.index].to_numpy()
    shares = shares[:, shares.any(axis=0)]  # a value that only held-out images have teaches nothing
    sizes = np.zeros((numbers.max() + 1, shares.shape[1]))  # classes x values
    np.add.at(sizes, numbers, shares)
    sizes += 0.5  # so that an empty group is rare, and not impossible

    weights = np.sum(shares * sizes[numbers] ** -EVENING, axis=1)
    chances = weights / weights.sum()
    drawn = np.random.RandomState(seed).choice(len(training), draw_count, p=chances)
    rows, draws = np.unique(drawn, return_inverse=True)

    # By Bayes' rule, log p(class | value) is log p(value | class) + log p(class), up to a constant.
    # Only the first term is the shortcut, so only that is strengthened.
    value_given_class = np.log(sizes / sizes.sum(axis=1, keepdims=True))
    shortcut = shares[rows] @ value_given_class.T
    class_prior = np.log(np.bincount(numbers, weights=chances))
    offsets = STRENGTH * groups.trust * shortcut + class_prior
    return Lesson(training.iloc[rows], draws, offsets.astype(np.float32))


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
    lesson = plan_lesson(training, groups, steps * BATCH, seed)
    stored_lesson = safetensors.numpy.save({"draws": lesson.draws, "offsets": lesson.offsets})
    has_batch_norm = any(isinstance(each, nn.BatchNorm2d) for each in network.modules())
    train = {
        "steps": steps,
        "batch_size": BATCH,
        "optimizer": "adam",
        "lr": RATE_WITH_BATCH_NORM if has_batch_norm else RATE_WITHOUT,
        "weight_decay": 0,
        "augment": "crop",
        "evaluations": 1,
        "scored_images": 1,
    }
    made_from = {
        "sfp": sfp.__version__,
        "model": _model_digest(network),
        "images": [file.digest() for file in lesson.images["file"]],
        "labels": lesson.images["number"].tolist(),
        "lesson": content_digest(stored_lesson),
        "train": [train, shrink, seed],
    }
    folder = work / digest(made_from, 16)
    write_atomic(folder / "lesson.safetensors", stored_lesson)
    _write_images(network, lesson.images, folder / "data" / "own")

    source = network.source
    spec = {
        "model": {
            "start_from": str(source.file.absolute()),
            "options": source.settings.flags(),
            "gates": bool(shrink),
        },
        "structure": _structure(folder / "lesson.safetensors", shrink),
        "train": train,
        "seed": seed,
    }
    with redirect_stdout(None):  # the run has its log, and a bar
        return train_spec(spec, folder / "data" / "own", folder)


def _model_digest(network: Trained) -> str:
    """Hash all that decides a model's answers: its weights, config files, settings and code."""
    source = network.source
    files = [source.file.with_name(name) for name in CONFIGS]
    if "network" in source.settings:
        files.append(Path(source.settings["network"]))
    contents = {file.name: file_digest(file) for file in files if file.is_file()}
    return digest([weights_digest(network.state_dict()), contents, repr(dict(source.settings))], 16)


def _write_images(network: Trained, images: pd.DataFrame, folder: Path) -> None:
    """Write the images as a dataset, prepared as the model prepares them."""
    # A run must have something to score. The repair is judged later, from its own files.
    stand_ins = images.iloc[[0, 0, 0]].assign(split=["val", "val", "test"])
    rows = pd.concat([images.assign(split="train"), stand_ins], ignore_index=True)
    index = pd.DataFrame({"split": rows["split"], "label": rows["number"]})
    meta = Meta(classes=network.classes, fit=network.fit)
    write_dataset(folder, map(network.pixels, rows["file"]), index, meta)


def _structure(lesson: Path, shrink: float) -> dict[str, object]:
    """Return the spec of the plug-in that follows the lesson, and prunes if it is asked to."""
    options = {"lesson": str(lesson)}
    if not shrink:
        return {"file": adjusted.__file__, "cls": "Adjusted", "options": options}
    pruning = Pruning(name="pruning", prune=shrink, rank="taylor")
    options |= pruning.model_dump(exclude={"name"})
    return {"file": adjusted.__file__, "cls": "AdjustedAndCut", "options": options}
