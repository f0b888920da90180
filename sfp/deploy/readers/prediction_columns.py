"""The cells of a table of predictions, and what its headings say of each column."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, unknown
from sfp.data.listing import File
from sfp.data.packing.manifest import PATH_HEADINGS
from sfp.data.packing.reading import loosely
from sfp.data.tables import heading, stream_table
from sfp.deploy.readers.probabilities import LOGITS, PROBABILITIES
from sfp.deploy.readers.settings import Settings

# The roles of columns, which are also the names of their settings.
PATH = "path column"
PREDICTION = "prediction column"
CONFIDENCE = "confidence column"
LABEL = "label column"

TRUE_LABELS = ("y_true", "true", "true_label", "ground_truth")
HEADINGS = {  # the likeliest first
    PATH: (*PATH_HEADINGS, "img", "fname", "image_file", "img_name", "name"),
    PREDICTION: (
        *("predicted", "prediction", "predictions", "pred", "preds", "y_pred", "y_hat"),
        *("predicted_label", "predicted_class", "pred_label", "pred_class", "top1", "top_1"),
        *("label_0", "index_0"),  # the best of timm's top k
    ),
    CONFIDENCE: (
        *("confidence", "conf", "score", "prob", "probability", "proba", "prob_0", "y_prob"),
        "logit",
    ),
    # Some files have the truth under these, and some the answers, so they are never scored unasked.
    LABEL: (*TRUE_LABELS, "label", "class", "category", "target", "index"),
}
SCORE_KINDS = {  # by a word in a heading
    **dict.fromkeys(("p", "prob", "proba", "probability", "y_prob"), PROBABILITIES),
    "logit": LOGITS,
}
SCORE_OF_A_CLASS = re.compile(  # such as p(cat) or logit_3
    r"(?P<word>p|prob|proba|probability|score|logit|class)"
    r"(?: ?\((?P<bracketed>.*)\)|[_ ]+(?P<following>.+))",
    re.IGNORECASE,
)
SPREADSHEET_GUARD = re.compile(r"^'(?=[=+\-@])")  # which keeps a text from being run as a formula


@dataclass
class Cells:
    """A table's rows, indexed by line. A table for a thousand classes is too large as text."""

    path: Path
    texts: pd.DataFrame  # the columns that have a role
    numbers: pd.DataFrame  # every column, with NaN for a cell that is no number

    def on_lines(self, lines: list[int]) -> "Cells":
        return Cells(self.path, self.texts.loc[lines], self.numbers.loc[lines])


@dataclass(frozen=True)
class ScoreColumns:
    """Columns that hold one kind of score, each for one class."""

    by_class: dict[str, str]  # their headings, by the class's name or number
    kind: str | None = None


def read_cells(path: Path, settings: Settings, classes: Sequence[str]) -> Cells:
    """Read a table. The settings gain the heading of each role that it has."""
    wanted = {heading(settings[PATH])} if PATH in settings else set(HEADINGS[PATH])
    table = stream_table(File(path.parent, path.name), lambda found: not wanted.isdisjoint(found))
    if table is None:
        raise UserError(
            f"{path} has no header with the columns path and predicted. Add one, or name them "
            "with --prediction-path-column and --prediction-column."
        )
    headings, rows = table
    _check_distinct(headings, path)
    with_roles = _find_roles(headings, settings, classes, path)

    places = [headings.index(name) for name in with_roles]
    texts = {}
    numbers = array("f")
    for line, cells in rows:
        texts[line] = [SPREADSHEET_GUARD.sub("", cells[place]) for place in places]
        numbers.extend(map(_number, cells))
    matrix = np.frombuffer(numbers, np.float32).reshape(len(texts), len(headings))
    return Cells(
        path,
        texts=pd.DataFrame.from_dict(texts, orient="index", columns=with_roles),
        numbers=pd.DataFrame(matrix, index=list(texts), columns=headings, copy=False),
    )


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _check_distinct(headings: list[str], path: Path) -> None:
    named = pd.Index([name for name in headings if name])
    if named.has_duplicates:
        repeated = named[named.duplicated()][0]
        raise UserError(f"{path} has two columns called '{repeated}'. Rename one.")


def _find_roles(
    headings: list[str], settings: Settings, classes: Sequence[str], path: Path
) -> list[str]:
    """Add each role's column to the settings. Return those, and the rivals for the predictions."""
    for role in HEADINGS:
        if role in settings and settings[role] not in headings:
            raise UserError(f"{path}: {unknown('column', settings[role], headings)}")
    class_names = {loosely(name) for name in classes}
    taken = {settings[role] for role in HEADINGS if role in settings}
    for role in HEADINGS:
        found = [name for name in columns_for(role, headings) if name not in taken]
        if role != PATH:  # a column that is called as a class holds that class's scores
            found = [name for name in found if loosely(name) not in class_names]
        if found:
            settings.add("its header", **{role: found[0]})
    if PATH not in settings:
        raise UserError(f"{path} has no column of paths. Name it with --prediction-path-column.")
    chosen = [settings[role] for role in HEADINGS if role in settings]
    return list(dict.fromkeys([*chosen, *columns_for(PREDICTION, headings)]))


def columns_for(role: str, headings: Sequence[str]) -> list[str]:
    """Return the headings that are usual for a role, the likeliest first."""
    usual = HEADINGS[role]
    found = [name for name in headings if heading(name) in usual]
    return sorted(found, key=lambda name: usual.index(heading(name)))


def families_in(headings: Sequence[str], classes: Sequence[str]) -> list[ScoreColumns]:
    """Sort the columns that name a class by their kind: all p(...), all logit_..., bare numbers."""
    class_names = {loosely(name) for name in classes}
    by_word: dict[str, dict[str, str]] = defaultdict(dict)
    for name in headings:
        match = SCORE_OF_A_CLASS.fullmatch(name)
        if name.isdecimal():
            by_word[""][name] = name
        elif match and loosely(name) not in class_names:
            of_class = match["following"] or match["bracketed"]
            by_word[match["word"].lower()][of_class] = name
    return [ScoreColumns(columns, SCORE_KINDS.get(word)) for word, columns in by_word.items()]
