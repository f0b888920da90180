"""The cells of a table of predictions, and the roles that its headings give its columns."""

import math
import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, unknown
from sfp.data.listing import File
from sfp.data.packing.manifest import PATH_HEADINGS
from sfp.data.packing.reading import loosely
from sfp.data.tables import heading, stream_table
from sfp.deploy.readers.paths import lines_of_images
from sfp.deploy.readers.settings import Settings

Row = tuple[int, list[str]]  # a line's number, and its cells

# The roles of columns, which are also the names of their settings.
PATH = "path column"
PREDICTION = "prediction column"
CONFIDENCE = "confidence column"
LABEL = "label column"

TRUE_LABELS = ("y_true", "true", "true_label", "ground_truth")
TOP_K = ("label_0", "index_0")  # the best of timm's top k, beside which prob_1 is the second's
HEADINGS = {  # the likeliest first
    PATH: (*PATH_HEADINGS, "img", "fname", "image_file", "img_name", "name"),
    PREDICTION: (
        *("predicted", "prediction", "predictions", "pred", "preds", "y_pred", "y_hat"),
        *("predicted_label", "predicted_class", "pred_label", "pred_class", "top1", "top_1"),
        *TOP_K,
    ),
    CONFIDENCE: (
        *("confidence", "conf", "score", "prob", "probability", "proba"),
        *("prob_0", "y_prob", "logit"),
    ),
    # Some files have the truth under these, and some the answers, so they are never scored unasked.
    LABEL: (*TRUE_LABELS, "label", "class", "category", "target", "index"),
}
SPREADSHEET_GUARD = re.compile(r"^'(?=[=+\-@])")  # which keeps a text from being run as a formula


@dataclass(frozen=True)
class Table:
    """The rows of a source's images, in the source's order and indexed by their lines."""

    path: Path
    settings: Settings  # with the heading of each role that the table has
    texts: pd.DataFrame  # only the columns that have a role: as text, a wide table is too large
    numbers: pd.DataFrame  # every column, with NaN for a cell that is no number
    labels: list[str]  # of each row, as the source gives them
    classes: list[str]  # from --classes, or else the labels in alphabetical order
    class_names: set[str]  # the same, as they are compared


def read_table_of(images: pd.DataFrame, path: Path, settings: Settings) -> Table:
    """Read a table, and find the row of each of a source's images."""
    labels = list(images["label"])
    classes = settings.get("classes") or sorted(set(labels))
    class_names = {loosely(name) for name in classes}
    headings, rows = _header_and_rows(path, settings)
    _add_roles(settings, headings, class_names, path)

    with_roles = _columns_with_roles(settings)
    with_roles += columns_for(PREDICTION, headings)
    texts, numbers = _cells(headings, rows, as_text=set(with_roles))
    paths = texts[settings[PATH]]
    lines = lines_of_images(paths, images, path)
    return Table(
        path=path,
        settings=settings,
        texts=texts.loc[lines],
        numbers=numbers.loc[lines],
        labels=labels,
        classes=classes,
        class_names=class_names,
    )


def columns_for(role: str, headings: Iterable[str]) -> list[str]:
    """Return the headings that are usual for a role, the likeliest first."""
    usual = HEADINGS[role]
    found = [name for name in headings if heading(name) in usual]
    return sorted(found, key=lambda name: usual.index(heading(name)))


def _columns_with_roles(settings: Settings) -> list[str]:
    return [settings[role] for role in HEADINGS if role in settings]


def _header_and_rows(path: Path, settings: Settings) -> tuple[list[str], Iterable[Row]]:
    """Find the header, by its column of paths, and return it with the rows below it."""
    of_paths = set(HEADINGS[PATH])
    if PATH in settings:
        of_paths = {heading(settings[PATH])}
    file = File(path.parent, path.name)
    stream = stream_table(file, lambda found: not of_paths.isdisjoint(found))
    if stream is None:
        raise UserError(
            f"{path} has no header with the columns path and predicted. Add one, or name them "
            "with --prediction-path-column and --prediction-column."
        )
    headings, rows = stream
    named = pd.Index([name for name in headings if name])
    if named.has_duplicates:
        repeated = named[named.duplicated()][0]
        raise UserError(f"{path} has two columns called '{repeated}'. Rename one.")
    return headings, rows


def _add_roles(
    settings: Settings, headings: Sequence[str], class_names: set[str], path: Path
) -> None:
    """Add the likeliest column for each role that no flag has named."""
    taken = _columns_with_roles(settings)
    for name in taken:
        if name not in headings:
            problem = unknown("column", name, headings)
            raise UserError(f"{path}: {problem}")
    free = [name for name in headings if name not in taken]
    for role in HEADINGS:
        found = columns_for(role, free)
        if role != PATH:  # a column that is called as a class holds that class's scores
            found = [name for name in found if loosely(name) not in class_names]
        if found:
            settings.add("its header", **{role: found[0]})
    if PATH not in settings:
        raise UserError(f"{path} has no column of paths. Name it with --prediction-path-column.")


def _cells(
    headings: list[str], rows: Iterable[Row], as_text: set[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return some columns as text, and all as numbers of four bytes."""
    kept = [name for name in headings if name in as_text]
    places = [headings.index(name) for name in kept]
    lines = []
    texts = []
    numbers = array("f")
    for line, cells in rows:
        lines.append(line)
        unguarded = [SPREADSHEET_GUARD.sub("", cells[place]) for place in places]
        texts.append(unguarded)
        numbers.extend(map(_number, cells))
    flat = np.frombuffer(numbers, np.float32)
    matrix = flat.reshape(-1, len(headings))
    return (
        pd.DataFrame(texts, index=lines, columns=kept),
        pd.DataFrame(matrix, index=lines, columns=headings, copy=False),
    )


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan
