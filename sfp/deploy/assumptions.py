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
    Scale,
    Settings,
)

if TYPE_CHECKING:  # a table of predictions is checked without torch
    from sfp.deploy.readers.model import Model

SAMPLE = 96  # images on which other scales are tried
LEVEL = 0.01  # the chance that one choice seems clearly better than an equal one
MOST_NAMES = 20  # that a message spells out
CAFFE_MEAN = (103.939 / 255, 116.779 / 255, 123.68 / 255)
SCALES: dict[str, Scale] = {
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
    shuffled = np.random.RandomState(0).permutation(len(files))
    rows = shuffled[:SAMPLE]
    files = [files[row] for row in rows]
    labels = labels[rows]
    classes = np.array(settings["classes"])

    outputs = model.probabilities(files).argmax(axis=1)
    right = classes[outputs] == labels
    perfect = np.ones_like(right)
    if not _is_clearly_better(perfect, right):
        return
    choices = list(_other_orders(outputs, labels, settings))
    for words, change in changes.items():
        outputs = model.probabilities(files, **change).argmax(axis=1)
        other_input = Choice(
            words=words,
            flags=change,
            right=classes[outputs] == labels,
        )
        choices.append(other_input)
        for order in _other_orders(outputs, labels, settings):
            both = Choice(
                words=f"{words} and {order.words}",
                flags=change | order.flags,
                right=order.right,
            )
            choices.append(both)
    _refuse_if_beaten(model.path, settings, right, choices)


def check_answers(
    path: Path, settings: Settings, predicted: np.ndarray, labels: np.ndarray
) -> None:
    """Refuse answers that would be clearly better if their classes had other names."""
    classes = pd.Index(settings.get("classes", []))
    names_every_answer = set(predicted) <= set(classes)
    if classes.is_unique and names_every_answer:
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
        is_ruled_out = is_grey and is_for_colour
        if not is_present and not is_ruled_out:
            yield words, scale
    if not is_grey and "bgr" not in settings:
        same_scale = {"mean": settings["mean"], "std": settings["std"]}
        yield "blue first", {"bgr": True} | same_scale


def _other_orders(outputs: np.ndarray, labels: np.ndarray, settings: Settings) -> Iterator[Choice]:
    """Yield the numeric order of the classes and the best of all orders, if theirs is assumed."""
    if not settings.is_assumed("classes"):
        return
    classes = np.array(settings["classes"])
    truth = pd.Index(classes).get_indexer(labels)
    if (truth < 0).any():
        return
    numeric = np.array(sorted(classes, key=naturally))
    yield Choice(
        words="numeric class order",
        flags={"classes": list(numeric)},
        right=numeric[outputs] == labels,
    )
    best = _best_order(outputs, truth, len(classes))
    yield Choice(
        words="another class order",
        flags={"classes": list(classes[best])},
        right=_right_when_reordered(outputs, truth, len(classes)),
    )


def _right_when_reordered(outputs: np.ndarray, truth: np.ndarray, count: int) -> np.ndarray:
    """Say which images the best order of `count` classes gets right.

    Some order always fits a few images, so each half is judged by the other half's best.
    """
    by_class = np.argsort(truth, kind="stable")
    in_first_half = np.zeros(len(truth), bool)
    in_first_half[by_class[::2]] = True
    right = np.zeros(len(truth), bool)
    for half in (in_first_half, ~in_first_half):
        other_half = ~half
        order = _best_order(outputs[other_half], truth[other_half], count)
        answers = order[outputs[half]]
        right[half] = answers == truth[half]
    return right


def _best_order(outputs: np.ndarray, truth: np.ndarray, count: int) -> np.ndarray:
    """Return the class for each output that gets most images right. A tie keeps the order."""
    ones = np.ones(len(truth))
    cells = (outputs, truth)  # each image adds one to its cell
    confusion = coo_array((ones, cells), shape=(count, count))
    tie_breaker = eye_array(count) / (count + 1)  # all of it weighs less than one image
    weights = (confusion + tie_breaker).tocsr()
    _, order = min_weight_full_bipartite_matching(weights, maximize=True)
    return np.asarray(order)


def _is_clearly_better(new: np.ndarray, old: np.ndarray) -> bool:
    """Apply the sign test to the images that only one of two readings gets right."""
    lost = int((old & ~new).sum())
    changed = int((old != new).sum())
    p_value = bdtr(lost, changed, 0.5)
    return bool(p_value < LEVEL)


def _refuse_if_beaten(
    path: Path, settings: Settings, right: np.ndarray, choices: list[Choice]
) -> None:
    """Refuse the assumed reading, whose hits are `right`, if a choice is clearly better."""
    better = [choice for choice in choices if _is_clearly_better(choice.right, right)]
    if not better:
        return
    best = max(better, key=lambda choice: choice.right.sum())
    flags = _as_flags(best.flags)
    best_score = f"{best.right.mean():.1%}"
    assumed_score = f"{right.mean():.1%}"
    reading = f"{best.words} ({flags})"
    scores = f"{best_score}, against {assumed_score} as assumed"
    finding = f"With {reading}, {len(right):,} images score {scores}."
    print(f"warning: {finding}", file=sys.stderr)
    assumed = {}
    for key in best.flags:
        if key in settings:
            assumed[key] = settings[key]
    raise UserError(
        f"{path} does not state how it is to be read, and what was assumed is clearly beaten, so "
        f"it is not scored. Check how it was trained. For {best.words}, add {flags}\n"
        f"To confirm the assumption, add {_as_flags(assumed)}"
    )


def _as_flags(settings: dict[str, object]) -> str:
    """Write settings as the user would type them."""
    words = []
    for key, value in settings.items():
        words += _words_of_flag(key, value)
    return " ".join(words)


def _words_of_flag(key: str, value: Any) -> list[str]:
    name = key.replace("_", "-")
    if isinstance(value, bool):
        prefix = "--" if value else "--no-"
        return [prefix + name]
    if key != "classes":
        numbers = [f"{number:.6g}" for number in np.ravel(value)]
        return [f"--{name}", *numbers]
    if len(value) <= MOST_NAMES:
        return ["--classes", shlex.join(value)]
    first_names = shlex.join(value[:MOST_NAMES])
    return [f"--classes FILE, which begins {first_names}"]


def _check_for_heading(settings: Settings, outputs: np.ndarray, labels: np.ndarray) -> None:
    """Refuse a list of classes whose first line shifts all the others by one."""
    classes = np.array(settings["classes"])
    if not settings.is_flag("classes") or classes[0] in labels:
        return
    shifted = np.roll(classes, -1)
    right_if_shifted = shifted[outputs] == labels
    right_as_given = classes[outputs] == labels
    if _is_clearly_better(right_if_shifted, right_as_given):
        raise UserError(
            f"--classes begins with '{classes[0]}', which no image is labelled, and the answers "
            "are clearly better without it. If it is a heading, delete it."
        )


def _check_spelling(path: Path, predicted: np.ndarray, labels: np.ndarray) -> None:
    """Refuse an answer that is no label, if it plainly stands for a label that is never given."""
    images = pd.DataFrame({"answer": predicted, "label": labels})
    is_no_label = ~images["answer"].isin(labels)
    is_never_answered = ~images["label"].isin(predicted)
    unmatched = images[is_no_label & is_never_answered]
    pair_counts = unmatched.value_counts()
    answer_counts = images["answer"].value_counts()
    label_counts = images["label"].value_counts()
    for (answer, label), count in pair_counts.items():
        larger_total = max(answer_counts[answer], label_counts[label])
        is_usual = 2 * count > larger_total
        is_no_chance = 0.5**count < LEVEL
        if is_usual and is_no_chance:
            raise UserError(
                f"{path} answers '{answer}' for most images of '{label}', and never '{label}'. If "
                "they are one class, spell them alike: in the labels, in the table of predictions "
                "or with --classes."
            )
