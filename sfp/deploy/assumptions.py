"""Checks of what was assumed of a model: the order of its classes, and the scale of its input.

Where another usual choice scores clearly better, the figure would probably be wrong. The better
choice is never taken, since it was found on the very images that are scored. The user is told
which flags would take it, and which confirm the assumption.
"""

import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, eye_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.special import bdtr

from sfp.core.errors import UserError
from sfp.data.listing import File
from sfp.data.packing.reading import naturally
from sfp.deploy.readers.settings import (
    IMAGENET,
    MINUS_ONE_TO_ONE,
    ZERO_TO_255,
    ZERO_TO_ONE,
    Settings,
)

if TYPE_CHECKING:  # a table of predictions is checked without torch
    from sfp.deploy.readers.model import Model

SAMPLE = 96  # images on which other scales are tried
LEVEL = 0.01  # the chance that one choice seems clearly better than an equal one
MOST_NAMES = 20  # that a message spells out
CAFFE_MEAN = (103.939 / 255, 116.779 / 255, 123.68 / 255)
SCALES: dict[str, dict[str, Any]] = {
    "ImageNet's statistics": IMAGENET,
    "0 to 1": ZERO_TO_ONE,
    "-1 to 1": MINUS_ONE_TO_ONE,
    "0 to 255": ZERO_TO_255,
    "the scale of Caffe and Keras": {"bgr": True} | ZERO_TO_255 | {"mean": CAFFE_MEAN},
}


@dataclass(frozen=True)
class Choice:
    """One way to read a model, and which images it then gets right."""

    words: str
    flags: dict[str, Any]
    right: np.ndarray


def check_input(model: "Model", files: Sequence[File], labels: np.ndarray) -> None:
    """Refuse if another input or class order than the assumed does clearly better on a sample."""
    settings = model.settings
    changes = dict(_other_inputs(settings))
    if not changes and not settings.is_assumed("classes"):
        return
    rows = np.random.RandomState(0).permutation(len(files))[:SAMPLE]
    files = [files[row] for row in rows]
    labels = labels[rows]
    classes = np.array(settings["classes"])

    outputs = model.probabilities(files).argmax(axis=1)
    right = classes[outputs] == labels
    if not _is_clearly_better(np.ones_like(right), right):
        return  # not even a perfect reading would be
    choices = list(_other_orders(outputs, labels, settings))
    for words, change in changes.items():
        outputs = model.probabilities(files, **change).argmax(axis=1)
        choices.append(Choice(words, change, classes[outputs] == labels))
        for order in _other_orders(outputs, labels, settings):
            both = f"{words} and {order.words}"
            choices.append(Choice(both, change | order.flags, order.right))
    _refuse_if_beaten(model.path, settings, right, choices)


def check_answers(
    path: Path, settings: Settings, predicted: np.ndarray, labels: np.ndarray
) -> None:
    """Refuse answers that would be clearly better if their classes had other names."""
    classes = pd.Index(settings.get("classes", []))
    if classes.is_unique and set(predicted) <= set(classes):
        outputs = classes.get_indexer(predicted)
        choices = list(_other_orders(outputs, labels, settings))
        _refuse_if_beaten(path, settings, predicted == labels, choices)
        _check_for_heading(settings, outputs, labels)
    _check_spelling(path, predicted, labels)


def _other_inputs(settings: Settings) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the words for each usual preparation that is not ruled out, and its settings."""
    is_grey = settings.get("channels") == 1
    if settings.is_assumed("transform_input") and not is_grey:
        yield "transform_input", {"transform_input": True}
    if not settings.is_assumed("std"):
        return
    for words, scale in SCALES.items():
        is_for_colour = len(scale["mean"]) == 3
        has_same_mean = np.allclose(settings["mean"], scale["mean"])
        is_present = has_same_mean and np.allclose(settings["std"], scale["std"])
        if not is_present and not (is_grey and is_for_colour):
            yield words, scale
    if not is_grey and "bgr" not in settings:
        yield "blue first", {"bgr": True, "mean": settings["mean"], "std": settings["std"]}


def _other_orders(outputs: np.ndarray, labels: np.ndarray, settings: Settings) -> Iterator[Choice]:
    """Yield the numeric order of the classes and the best of all orders, if theirs is assumed."""
    if not settings.is_assumed("classes"):
        return
    classes = np.array(settings["classes"])
    truth = pd.Index(classes).get_indexer(labels)
    if (truth < 0).any():
        return
    numeric = np.array(sorted(classes, key=naturally))
    yield Choice("numeric class order", {"classes": list(numeric)}, numeric[outputs] == labels)

    # Some order always fits a few images, so each half is judged by the other half's best.
    in_first_half = np.zeros(len(labels), bool)
    in_first_half[np.argsort(truth, kind="stable")[::2]] = True
    right = np.zeros(len(labels), bool)
    for half in (in_first_half, ~in_first_half):
        order = _best_order(outputs[~half], truth[~half], len(classes))
        right[half] = order[outputs[half]] == truth[half]
    best = classes[_best_order(outputs, truth, len(classes))]
    yield Choice("another class order", {"classes": list(best)}, right)


def _best_order(outputs: np.ndarray, truth: np.ndarray, count: int) -> np.ndarray:
    """Return the class for each output that gets most images right. A tie keeps the order."""
    ones = np.ones(len(truth))
    confusion = coo_array((ones, (outputs, truth)), shape=(count, count))
    tie_breaker = eye_array(count) / (count + 1)  # all of it weighs less than one image
    weights = (confusion + tie_breaker).tocsr()
    _, order = min_weight_full_bipartite_matching(weights, maximize=True)
    return np.asarray(order)


def _is_clearly_better(new: np.ndarray, old: np.ndarray) -> bool:
    """Apply the sign test to the images that only one of two readings gets right."""
    lost = int((old & ~new).sum())
    changed = int((old != new).sum())
    return bool(bdtr(lost, changed, 0.5) < LEVEL)


def _refuse_if_beaten(
    path: Path, settings: Settings, right: np.ndarray, choices: list[Choice]
) -> None:
    better = [choice for choice in choices if _is_clearly_better(choice.right, right)]
    if not better:
        return
    best = max(better, key=lambda choice: choice.right.sum())
    flags = _as_flags(best.flags)
    scores = f"{best.right.mean():.1%}, against {right.mean():.1%} as assumed"
    finding = f"With {best.words} ({flags}), {len(right):,} images score {scores}."
    print(f"warning: {finding}", file=sys.stderr)
    assumed = {key: settings[key] for key in best.flags if key in settings}
    raise UserError(
        f"{path} does not state how it is to be read, and what was assumed is clearly beaten, so "
        f"it is not scored. Check how it was trained. For {best.words}, add {flags}\n"
        f"To confirm the assumption, add {_as_flags(assumed)}"
    )


def _as_flags(settings: dict[str, Any]) -> str:
    words = []
    for key, value in settings.items():
        name = key.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        elif key != "classes":
            words.append(f"--{name}")
            words += [f"{number:.6g}" for number in np.ravel(value)]
        elif len(value) <= MOST_NAMES:
            words += ["--classes", shlex.join(value)]
        else:
            words.append(f"--classes FILE, which begins {shlex.join(value[:MOST_NAMES])}")
    return " ".join(words)


def _check_for_heading(settings: Settings, outputs: np.ndarray, labels: np.ndarray) -> None:
    """Refuse a list of classes whose first line shifts all the others by one."""
    classes = np.array(settings["classes"])
    if not settings.is_flag("classes") or classes[0] in labels:
        return
    shifted = np.roll(classes, -1)
    if _is_clearly_better(shifted[outputs] == labels, classes[outputs] == labels):
        raise UserError(
            f"--classes begins with '{classes[0]}', which no image is labelled, and the answers "
            "are clearly better without it. If it is a heading, delete it."
        )


def _check_spelling(path: Path, predicted: np.ndarray, labels: np.ndarray) -> None:
    """Refuse an answer that is no label, if it plainly stands for a label that is never given."""
    images = pd.DataFrame({"answer": predicted, "label": labels})
    is_no_label = ~images["answer"].isin(labels)
    is_never_answered = ~images["label"].isin(predicted)
    pair_counts = images[is_no_label & is_never_answered].value_counts()
    answer_counts = images["answer"].value_counts()
    label_counts = images["label"].value_counts()
    for (answer, label), count in pair_counts.items():
        is_usual = 2 * count > max(answer_counts[answer], label_counts[label])
        is_no_chance = 0.5**count < LEVEL
        if is_usual and is_no_chance:
            raise UserError(
                f"{path} answers '{answer}' for most images of '{label}', and never '{label}'. If "
                "they are one class, spell them alike: in the labels, in the table of predictions "
                "or with --classes."
            )
