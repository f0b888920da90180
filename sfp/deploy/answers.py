"""What any model answers for a source's images."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sfp.core.errors import UserError, first_few, listing
from sfp.data.images import load_all
from sfp.data.listing import File
from sfp.data.packing.entries import Entry, loosely
from sfp.data.tables import read_table
from sfp.deploy.foreign import Logits, Stated, open_onnx, open_weights
from sfp.store.runs import find_run

PICKLED = (".pt", ".pth", ".pkl", ".pickle", ".ckpt", ".bin", ".pt2", ".joblib", ".h5", ".keras")


class Answers(NamedTuple):
    predicted: list[str]
    confidence: np.ndarray  # NaN where the model gives none
    assumed: list[str]  # what would explain a score near chance


Model = Callable[[Sequence[Entry], int], Answers]  # the number is of workers


def open_model(path: Path, stated: Stated) -> Model:
    path = find_run(path)
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a run, an export, a model's file or a CSV.")
    suffix = path.suffix.lower() if path.is_file() else ""
    if suffix in PICKLED:
        raise UserError(
            f"{path} is not loaded, since such a file can run code. Save its state_dict with "
            "safetensors.torch.save_file, export it to ONNX, or give a CSV of its predictions."
        )
    ours = path.parent / "model.safetensors" if path.name == "model.onnx" else path
    if not suffix or (not stated.architecture and _is_ours(ours)):
        return partial(_of_ours, ours)
    if suffix in (".onnx", ".safetensors"):
        logits, size = (open_onnx if suffix == ".onnx" else open_weights)(path, stated)
        return partial(_of_foreign, logits, size, stated)
    return partial(_of_table, File(path.parent, path.name), stated)


def _is_ours(path: Path) -> bool:
    beside = any((path.parent / name).exists() for name in ("spec.json", "model.json"))
    if path.suffix != ".safetensors" or not path.exists():
        return False
    with path.open("rb") as file:
        return b'"sfp"' in file.read(64) or (beside and path.name == "model.safetensors")


def _of_ours(path: Path, entries: Sequence[Entry], workers: int) -> Answers:
    from sfp.deploy.predict import load_model

    model = load_model(path).on_best_device()
    files = [entry.file for entry in entries]
    return _named(model.probabilities(files, workers), model.classes, entries, [])


def _of_foreign(
    logits: Logits, size: int, stated: Stated, entries: Sequence[Entry], workers: int
) -> Answers:
    classes = list(stated.classes or sorted({entry.cells["label"] for entry in entries}))
    images = load_all(partial(stated.load, size=size), [entry.file for entry in entries], workers)
    parts = []
    while batch := list(islice(images, 32)):
        parts.append(logits(np.stack(batch)))
        if max(parts[-1].shape[1], 2) != len(classes):
            raise UserError(
                f"the model has {parts[-1].shape[1]} outputs, for the {len(classes)} classes "
                f"{first_few(classes)}. Name every output, in order, with --classes."
            )
    probabilities = np.concatenate(parts)
    if probabilities.shape[1] == 1:  # the second class's logit or probability
        is_probability = ((probabilities >= 0) & (probabilities <= 1)).all()
        probabilities = np.hstack(
            [1 - probabilities if is_probability else 0 * probabilities, probabilities]
        )
    if not ((probabilities >= 0).all() and np.allclose(probabilities.sum(1), 1, atol=1e-2)):
        probabilities = np.exp(probabilities - probabilities.max(1, keepdims=True))
    assumed = [
        f"the class order {first_few(classes, 8)} (--classes)",
        f"images {stated.describe(size)} (--input-size, --crop, --mean, --std, --bgr)",
    ]
    return _named(probabilities / probabilities.sum(1, keepdims=True), classes, entries, assumed)


def _named(
    probabilities: np.ndarray, classes: list[str], entries: Sequence[Entry], assumed: list[str]
) -> Answers:
    if not np.isfinite(probabilities).all():
        raise UserError("the model's outputs are not finite. Check its weights and preprocessing.")
    predicted = [classes[n] for n in probabilities.argmax(1)]
    return _checked(Answers(predicted, probabilities.max(1), assumed), classes, entries)


def _checked(answers: Answers, classes: list[str], entries: Sequence[Entry]) -> Answers:
    labels = sorted({entry.cells["label"] for entry in entries})
    if not set(labels) & set(classes):
        raise UserError(
            f"the model answers {first_few(classes)}, and the labels are {first_few(labels)}. "
            "Give each class one name; for numbered outputs, name them in order with --classes."
        )
    return answers


def _of_table(file: File, stated: Stated, entries: Sequence[Entry], workers: int) -> Answers:
    table = read_table(file, lambda found: {"path", "predicted"} <= set(found))
    if table is None:
        raise UserError(f"{file} has no header with the columns path and predicted. Add one.")
    rows = _rows_of(file, table.column("path"), [line for line, _ in table.lines], entries)
    labels = {entry.cells["label"] for entry in entries}
    spelt = {loosely(name): name for name in labels}
    written = [_unguarded(cell) for cell in table.column("predicted")]
    if blank := [f"line {table.lines[row][0]}" for row in rows if not written[row]]:
        raise UserError(f"{file} has rows with no prediction. Fill them in:{listing(blank)}")
    predicted, assumed = [spelt.get(loosely(written[row]), written[row]) for row in rows], []
    classes = list(stated.classes or sorted(labels))
    numbers = {text: name for n, name in enumerate(classes) for text in (str(n), f"{n}.0")}
    if set(predicted) <= set(numbers) and (stated.classes or not set(predicted) & labels):
        predicted = [numbers[cell] for cell in predicted]
        assumed = [f"that predictions number the classes {first_few(classes, 8)} (--classes)"]

    starts = ("p(", "p_", "prob", "confidence")
    names = [name for name in table.written if name in labels or name.lower().startswith(starts)]
    try:
        columns = [[float(cell.replace(",", ".")) for cell in table.column(name)] for name in names]
        confidence = np.max(columns, 0)[rows]
    except ValueError:  # there are none, and they are only shown
        confidence = np.full(len(rows), np.nan)
    return _checked(Answers(predicted, confidence, assumed), sorted(set(predicted)), entries)


def _unguarded(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell[:1] == "'" and cell[1:2] in "=+-@" else cell


def _rows_of(file: File, paths: list[str], lines: list[int], entries: Sequence[Entry]) -> list[int]:
    """For each entry, the row whose path shares the longest ending with its own."""
    by_ending = defaultdict(list)
    for row, path in enumerate(paths):
        parts = os.path.normpath(_unguarded(path).replace("\\", "/")).split("/")
        by_ending["/", *parts].append(row)
        for start in range(len(parts)):
            by_ending[*parts[start:],].append(row)
    rows, problems = [], []
    for entry in entries:
        own = entry.cells["path"].split("/")
        whole = os.path.abspath(str(entry.file)).split("/")
        keys = [("/", *own), *(("/", *whole[n:]) for n in range(len(whole))), tuple(own)]
        found = next((by_ending[key] for key in keys if key in by_ending), [])
        if len(found) == 1:
            rows.append(found[0])
        else:
            places = " and ".join(f"line {lines[row]}" for row in found[:3])
            problems.append(f"{entry.written}: {places or 'no row'}")
    if problems or len(set(rows)) < len(rows):
        raise UserError(
            f"{file} must have one row for each image, with its path as the source gives it:"
            + listing(problems or ["several images have the name that one row gives"], 8)
        )
    return rows
