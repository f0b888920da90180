"""A table of predictions, as people and tools write them, in place of a model."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from sfp.core.errors import UserError, first_few, listing, unknown
from sfp.core.files import decode
from sfp.data.images import is_image
from sfp.data.listing import File
from sfp.data.packing.entries import Entry, loosely
from sfp.data.packing.manifest import PATH_HEADINGS
from sfp.data.packing.splits import is_plain, split_in
from sfp.data.tables import Table, heading, read_table
from sfp.deploy.readers.settings import ASSUMED, FLAGS, Answers, Flags

HEADINGS = {  # by role, the likeliest first
    "path": [*PATH_HEADINGS, "img", "fname", "image_file", "img_name", "name"],
    "predicted": "predicted prediction predictions pred preds y_pred y_hat predicted_label "
    "predicted_class pred_label pred_class top1 top_1 label_0 index_0".split(),
    "confidence": "confidence conf score prob probability proba p prob_0 y_prob y_score".split(),
    "label": "y_true true true_label ground_truth actual label class category target index".split(),
}
SCORE_OF = re.compile(r"(p|prob|proba|probability|score|logit|class)[_( ]+(.+?)\)?", re.IGNORECASE)


def as_labelled(classes: Sequence[str], labels: Sequence[str]) -> list[str]:
    """A model's classes as the source spells them. At least one must be among its labels."""
    spelt = {loosely(name): name for name in set(labels)}
    named = [spelt.get(loosely(name), name) for name in classes]
    if set(named).isdisjoint(labels):
        raise UserError(
            f"the model answers {first_few(sorted(set(classes)))}, and the images are labelled "
            f"{first_few(sorted(set(labels)))}. Give each class one name; for numbered outputs, "
            "name them in order with --classes."
        )
    return named


def classes_in(path: Path) -> list[str]:
    """A name on each line; or JSON: a list, or names by their numbers."""
    text = (decode(path.read_bytes()) or "").strip()
    if not text.startswith(("[", "{")):
        return [line.strip() for line in text.splitlines() if line.strip()]
    try:
        names = json.loads(text)
        return [
            str(names[n] if isinstance(names, list) else names[str(n)]) for n in range(len(names))
        ]
    except (ValueError, KeyError):
        raise UserError(f"{path} is no list of classes. Write one on each line.") from None


def answers_in(file: File, flags: Flags, entries: Sequence[Entry]) -> Answers:
    wanted = [heading(flags.columns["path"])] if "path" in flags.columns else HEADINGS["path"]
    table = read_table(file, lambda found: not set(wanted).isdisjoint(found))
    if table is None:
        raise UserError(
            f"{file} has no header with the columns path and predicted. Add one, or name them "
            "with --prediction-path-column and --prediction-column."
        )
    for name in flags.columns.values():
        if heading(name) not in table.headings:
            raise UserError(f"{file}: {unknown('column', name, table.written)}")
    found = {role: [h for h in names if h in table.headings] for role, names in HEADINGS.items()}
    columns = {role: names[0] for role, names in found.items() if names} | dict(flags.columns)
    table = table._replace(
        lines=[table.lines[n] for n in _rows_of(table, columns["path"], entries)]
    )
    return _Predictions(
        table, columns, flags, [entry.cells["label"] for entry in entries]
    ).answers()


class _Predictions:
    """Of a table with a row for each of `labels`, in their order."""

    def __init__(self, table: Table, columns: dict[str, str], flags: Flags, labels: list[str]):
        self.table, self.columns, self.labels = table, columns, labels
        self.given: list[str] = flags.settings.get("classes", [])
        self.classes = self.given or sorted(set(labels))
        self.used: list[str] = []

    def cells(self, column: str) -> list[str]:
        """Of a list of the best few, as timm writes, the first."""
        cells = map(_unguarded, self.table.column(column))
        return [
            re.sub(r"""^\[\s*(?:['"](.*?)['"]|([^\s,\]]+)).*\]$""", r"\1\2", cell) for cell in cells
        ]

    def numbers(self, column: str) -> np.ndarray:
        cells = pd.Series(self.cells(column)).str.replace(",", ".")
        return np.asarray(pd.to_numeric(cells, errors="coerce"), float)

    def answers(self) -> Answers:
        column, scores = self.columns.get("predicted"), self._scores_by_class()
        if not column and scores.empty and "label" in self.columns:  # as in a Kaggle submission
            column = self._label_unless_it_is_the_truth()
        if column and self._is_probability(column):
            scores, column = self._two_sides(column), None
        elif not column and scores.empty and self._is_probability(self.columns.get("confidence")):
            scores = self._two_sides(self.columns["confidence"])
        if column:
            self.used.append(f"Predictions, from the column {column}")
            written = self.cells(column)
        elif not scores.empty:
            self.used.append(f"Predictions, from the highest score of {first_few(list(scores))}")
            written = list(scores.fillna(0).idxmax(axis=1).where(scores.notna().all(axis=1), ""))
        else:
            raise UserError(
                f"{self.table.file} has no column of predictions, or only the true labels. Name "
                f"it with --prediction-column; it has: {first_few(self.table.written, 12)}."
            )
        if blank := [
            f"line {self.table.lines[n][0]}" for n, cell in enumerate(written) if not cell
        ]:
            raise UserError(
                f"{self.table.file} has rows with no prediction. Fill them in:{listing(blank)}"
            )
        predicted = as_labelled(self._named(written, column), self.labels)
        return Answers(predicted, self._confidence(scores, np.array(predicted)), self.used, [])

    def _label_unless_it_is_the_truth(self) -> str | None:
        cells = self.cells(self.columns["label"])
        numbered = [
            str(self.classes.index(each)) if each in self.classes else "" for each in self.labels
        ]
        is_truth = list(map(loosely, cells)) in (list(map(loosely, self.labels)), numbered)
        return None if is_truth or "true" in self.columns["label"] else self.columns["label"]

    def _is_probability(self, column: str | None) -> bool:
        values = self.numbers(column) if column and len(self.classes) == 2 else np.zeros(1)
        return bool(((values > 0) & (values < 1)).any() and not ((values < 0) | (values > 1)).any())

    def _two_sides(self, column: str, positive: str | None = None) -> pd.DataFrame:
        if not positive:
            positive = self.classes[1]
            self.used.append(
                f"From {FLAGS if self.given else ASSUMED}: {column} is the probability of {positive}"
            )
        other = next(name for name in self.classes if name != positive)
        return pd.DataFrame({other: 1 - self.numbers(column), positive: self.numbers(column)})

    def _scores_by_class(self) -> pd.DataFrame:
        """A column for each class, by its name or its number; empty if the table has none."""
        if self.columns.get("predicted") in ("index_0", "label_0"):  # those are ranks
            return pd.DataFrame()
        roles = {heading(self.columns.get(role, "")) for role in ("path", "predicted", "label")}
        free = [name for name in self.table.written if name and heading(name) not in roles]
        families: dict[str, dict[str, str]] = defaultdict(dict)
        for name in free:
            found = SCORE_OF.fullmatch(name)
            families[found[1].lower() if found else ""][found[2] if found else name] = name
        wanted, numbers = set(map(loosely, self.classes)), set(map(str, range(len(self.classes))))
        for prefix, columns in families.items():
            named = [name for name in columns if loosely(name) in wanted]
            if len(named) == len(columns) == 1 and self._is_probability(columns[named[0]]):
                return self._two_sides(columns[named[0]], as_labelled(named, self.classes)[0])
            if len(named) == len(wanted) or numbers == set(columns):
                scores = pd.DataFrame({name: self.numbers(columns[name]) for name in columns})
                # Other classes that the model knows count too, but no other bare column does.
                if (
                    not prefix
                    and named
                    and not np.allclose(scores.dropna().sum(axis=1), 1, atol=0.02)
                ):
                    scores = scores[named]
                scores = scores.dropna(axis=1, how="all")
                if scores.min().min() < 0 or scores.max().max() > 1:
                    scores = pd.DataFrame(softmax(scores.to_numpy(), 1), columns=scores.columns)
                return scores
        return pd.DataFrame()

    def _named(self, written: list[str], column: str | None) -> list[str]:
        """Numbers count the classes: as the flags, or the file's own true labels, say."""
        cells, origin = list(map(loosely, written)), FLAGS if self.given else ASSUMED
        names = {str(number): name for number, name in enumerate(self.classes)}
        if not self.given and self.columns.get("label", column) != column:
            pairs = set(
                zip(map(loosely, self.cells(self.columns["label"])), self.labels, strict=True)
            )
            if len(dict(pairs)) == len(pairs) and set(cells) <= set(dict(pairs)):
                names, origin = dict(sorted(pairs)), f"the column {self.columns['label']}"
        are_labels = origin == ASSUMED and not set(cells).isdisjoint(map(loosely, self.labels))
        if (
            are_labels
            or not set(cells) <= set(names)
            or all(loosely(v) == k for k, v in names.items())
        ):
            return written
        self.used.append(f"Class order, from {origin}: {first_few(list(names.values()), 12)}")
        return [names[cell] for cell in cells]

    def _confidence(self, scores: pd.DataFrame, predicted: np.ndarray) -> np.ndarray:
        if not scores.empty:
            return np.asarray(scores.max(axis=1, skipna=False))
        if "confidence" not in self.columns:
            return np.full(len(predicted), np.nan)
        values = self.numbers(self.columns["confidence"])
        values = np.where((values >= 0) & (values <= 1), values, np.nan)
        if len(self.classes) == 2 and (values < 0.5).any():  # it is of one class, not of the answer
            positive = pd.Series(values).groupby(predicted).mean().idxmax()
            return np.where(
                (predicted == positive) & (np.nanmax(values) >= 0.5), values, 1 - values
            )
        return values


def _unguarded(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell[:1] == "'" and cell[1:2] in "=+-@" else cell


def _parts(path: str, with_suffix: bool) -> list[str]:
    path = os.path.normpath(_unguarded(path).replace("\\", "/"))
    return (path if with_suffix or not is_image(path) else path.rpartition(".")[0]).split("/")


def _rows_of(table: Table, column: str, entries: Sequence[Entry]) -> list[int]:
    """For each entry, the row whose path shares the longest ending with its own."""
    paths, by_ending = table.column(column), defaultdict(list)
    with_suffix = any(map(is_image, paths))
    for row, path in enumerate(paths):
        parts = _parts(path, with_suffix)
        by_ending["/", *parts].append(row)
        for start in range(len(parts)):
            by_ending[*parts[start:],].append(row)
    rows, problems = [], []
    for entry in entries:
        own, whole = (
            _parts(each, with_suffix)
            for each in (entry.cells["path"], os.path.abspath(str(entry.file)))
        )
        keys = [("/", *own), *(("/", *whole[n:]) for n in range(len(whole)))]
        keys += [tuple(whole[n:]) for n in range(len(whole) - len(own) + 1)] + [tuple(own)]
        found = next((by_ending[key] for key in keys if key in by_ending), [])
        places = " and ".join(f"line {table.lines[row][0]}" for row in found[:3])
        if len(found) != 1:
            problems.append(f"{entry.written}: {places or 'no row'}")
        elif _is_another_image(paths[found[0]], entry, table.file.container):
            problems.append(f"{entry.file}: {places} is of another image, {paths[found[0]]}")
        rows += found[:1]
    if problems or len(set(rows)) < len(rows):
        raise UserError(
            f"{table.file} must have one row for each image, with its path as the source gives it:"
            + listing(problems or ["several images have the name that one row gives"], 8)
        )
    return rows


def _is_another_image(written: str, entry: Entry, beside: Path) -> bool:
    """A folder may have moved since. But where the two paths part, one must not name another
    split, nor lead to a file with other contents.
    """
    theirs, ours = (
        _parts(each, False)[::-1] for each in (written, os.path.abspath(str(entry.file)))
    )
    parting = next(
        ((a, b) for a, b in zip(theirs, ours, strict=False) if a != b and a != ".."), None
    )
    if not parting:
        return False
    if all(map(is_plain, parting)) and split_in(parting[0]) != split_in(parting[1]):
        return True
    files = [path for path in (Path(written), beside / written) if path.is_file()]
    return bool(files) and entry.file.read() not in [path.read_bytes() for path in files]
