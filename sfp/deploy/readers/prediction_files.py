"""A table of predictions, as people and tools write them, in place of a model."""

import os
import re
from collections import defaultdict
from collections.abc import Sized
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from sfp.core.errors import UserError, first_few, listing, unknown
from sfp.data.images import is_image
from sfp.data.listing import File
from sfp.data.packing.manifest import PATH_HEADINGS
from sfp.data.packing.reading import loosely
from sfp.data.packing.splits import is_plain, split_in
from sfp.data.tables import heading, read_table
from sfp.deploy.readers.settings import ASSUMED, Settings

HEADINGS = {  # of each setting's column, the likeliest first
    "path column": [*PATH_HEADINGS, "img", "fname", "image_file", "img_name", "name"],
    "prediction column": "predicted prediction predictions pred preds y_pred y_hat predicted_label "
    "predicted_class pred_label pred_class top1 top_1 label_0 index_0".split(),
    "confidence column": "confidence conf score prob probability proba prob_0 y_prob".split(),
    "label column": "y_true true true_label ground_truth label class category target index".split(),
}
SCORE_OF = re.compile(r"(?:(p|prob|proba|probability|score|logit|class)[_( ]+)?(.*?)\)?", re.I)
FIRST_OF_A_LIST = re.compile(r"""^\[\s*(?:['"](.*?)['"]|([^\s,\]]+)).*\]$""")  # as timm writes


def read_predictions(path: Path, settings: Settings, images: pd.DataFrame) -> pd.DataFrame:
    """For each image, `predicted` and `confidence`."""
    cells, labels = _cells(path, settings, images), list(images["label"])
    classes = settings.get("classes") or sorted(set(labels))
    scores, column = _scores(cells, settings, classes), settings.get("prediction column")
    truth = settings.get("label column", "")
    pairs = set(zip(cells[truth].map(loosely), labels, strict=True)) if truth else set()
    is_truth = len(pairs) == len(dict(pairs)) == len(set(labels))  # perhaps under other names
    if is_truth and "classes" not in settings and set(dict(pairs)) == set(_counted(pairs)):
        classes = [dict(pairs)[number] for number in _counted(pairs)]
        settings.add(f"the column {truth}", classes=classes)
    if not column and scores.empty and truth and "tru" not in truth.lower():  # as on Kaggle
        settings.add(ASSUMED, **{"prediction column": (column := truth)})
        if is_truth:
            raise UserError(
                f"{path}: its column {truth} has the true labels. Name the column of predictions "
                "with --prediction-column."
            )
    if (name := column or settings.get("confidence column")) and scores.empty:
        scores = _two_sides(cells[name], classes[-1], classes, settings)
        column = column if scores.empty else None
    if not column and scores.empty:
        raise UserError(f"{path} has no column of predictions. Name it with --prediction-column.")
    written = cells[column] if column else scores.dropna().idxmax(axis=1)
    written = written.reindex(cells.index, fill_value="")
    if blank := [f"line {line}" for line in cells.index[written == ""]]:
        raise UserError(f"{path} has rows with no prediction. Fill them in:{listing(blank)}")
    names = dict(zip(_counted(classes), classes, strict=True))
    are_labels = "classes" not in settings and set(written.map(loosely)) & set(map(loosely, labels))
    if set(written.map(loosely)) <= set(names) and not are_labels:
        settings.add(ASSUMED, classes=classes)
        written = written.map(loosely).map(names)
    confidence = scores.max(axis=1, skipna=False)
    if scores.empty and "confidence column" in settings:
        confidence = _numbers(cells[settings["confidence column"]])
        if len(classes) == 2 and (confidence < 0.5).any():  # of one class, and not of the answer
            confidence = np.maximum(confidence, 1 - confidence)
    return pd.DataFrame({"predicted": written, "confidence": confidence}).reset_index(drop=True)


def _counted(items: Sized) -> list[str]:
    return list(map(str, range(len(items))))


def _cells(path: Path, settings: Settings, images: pd.DataFrame) -> pd.DataFrame:
    """A row for each image, indexed by its line. Settings gain the heading of each role."""
    wanted = [settings["path column"]] if "path column" in settings else HEADINGS["path column"]
    file = File(path.parent, path.name)
    if not (table := read_table(file, lambda found: bool(set(map(heading, wanted)) & set(found)))):
        raise UserError(
            f"{path} has no header with the columns path and predicted. Add one, or name them "
            "with --prediction-path-column and --prediction-column."
        )
    for role, names in HEADINGS.items():
        if role in settings and settings[role] not in table.written:
            raise UserError(f"{path}: {unknown('column', settings[role], table.written)}")
        found = (each for name in names for each in table.written if heading(each) == name)
        settings.add("its header", **{role: next(found, None)})
    cells = pd.DataFrame({name: table.column(name) for name in table.written if name})
    if (own := settings.get("prediction column")) and cells[own].str.match(r"\[ *-?\d*\.\d").any():
        raise UserError(f"{path} has lists of scores in {own}. Give each class a column.")
    cells = cells.replace([r"^'(?=[=+\-@])", FIRST_OF_A_LIST], ["", r"\1\2"], regex=True)
    cells.index = pd.Index([line for line, _ in table.lines])
    return cells.loc[_lines_of(cells[settings["path column"]], images, path)]


def _numbers(cells: pd.Series) -> pd.Series:
    return pd.to_numeric(cells.str.replace(",", "."), errors="coerce")


def _two_sides(cells: pd.Series, of: str, classes: list[str], settings: Settings) -> pd.DataFrame:
    """Both classes' probabilities, if these cells can be one's; otherwise empty."""
    values = _numbers(cells)
    if len(classes) != 2 or not values.between(0, 1, "neither").any() or values.max() > 1:
        return pd.DataFrame()
    settings.add(ASSUMED, **{f"{cells.name} is the probability of": of})
    return pd.DataFrame({name: values if name == of else 1 - values for name in classes})


def _scores(cells: pd.DataFrame, settings: Settings, classes: list[str]) -> pd.DataFrame:
    """A column for each class, by its name or its number; empty if the table has none."""
    families: dict[str, dict[str, str]] = defaultdict(dict)
    are_ranks = settings.get("prediction column") in ("index_0", "label_0")
    for found in filter(None, map(SCORE_OF.fullmatch, () if are_ranks else cells)):
        families[found[1] or ""][found[2]] = found[0]
    spelt, numbers = {loosely(name): name for name in classes}, set(_counted(classes))
    for prefix, columns in families.items():
        named = [name for name in columns if loosely(name) in spelt]
        if len(named) == 1 and (len(columns) == 1 or not prefix):
            return _two_sides(cells[columns[named[0]]], spelt[loosely(named[0])], classes, settings)
        if len(named) == len(classes) or numbers <= set(columns):
            scores = pd.DataFrame({name: _numbers(cells[columns[name]]) for name in columns})
            # The other classes that a model knows count too, but a bare column may be anything.
            others = [name for name in scores if (scores[name] % 1 > 0).any()]
            is_whole = np.allclose(scores[others].sum(axis=1), 1, atol=0.02)
            is_whole |= (scores[others].min() < 0).all() and len(others) > len(classes)  # logits
            scores = scores if prefix else scores[others if is_whole else named or sorted(numbers)]
            settings.add("its header", **{"scores of": list(scores)})
            is_logit = scores.min(axis=None) < 0 or scores.max(axis=None) > 1
            return scores.apply(softmax, axis=1, raw=True) if is_logit else scores
    return pd.DataFrame()


def _parts(path: str, with_suffix: bool) -> list[str]:
    path = os.path.normpath(path.replace("\\", "/"))
    return (path if with_suffix or not is_image(path) else path.rpartition(".")[0]).split("/")


def _lines_of(paths: pd.Series, images: pd.DataFrame, file: Path) -> list[int]:
    """For each image, the line whose path shares the longest ending with its own."""
    by_ending, with_suffix = defaultdict(list), any(map(is_image, paths))
    for line, path in paths.items():
        parts = ["/", *_parts(path, with_suffix)]  # a whole path begins so
        for start in range(len(parts)):
            by_ending[*parts[start:],].append(line)
    lines, problems = [], []
    for entry in images.itertuples():
        own = _parts(entry.path, with_suffix)
        whole = _parts(os.path.abspath(str(entry.file)), with_suffix)
        keys = [("/", *own), *(("/", *whole[n:]) for n in range(len(whole)))]
        keys += [*(tuple(whole[n:]) for n in range(len(whole) - len(own))), tuple(own)]
        found = next((by_ending[key] for key in keys if key in by_ending), [])
        if len(found) != 1:
            rows = first_few([f"line {line}" for line in found])
            problems.append(f"{entry.written}: {rows or 'no row'}")
        elif _is_another_image(paths[found[0]], entry.file, file.parent):
            problems.append(f"{entry.file}: line {found[0]} is of another image, {paths[found[0]]}")
        lines += found[:1]
    if problems or len(set(lines)) < len(lines):
        raise UserError(
            f"{file} must have one row for each image, with its path as the source gives it:"
            + listing(problems or ["several images have the name that one row gives"], 8)
        )
    return lines


def _is_another_image(written: str, file: File, beside: Path) -> bool:
    """A folder may have moved since. But where the two paths part, one must not name another
    split, nor lead to a file with other contents.
    """
    theirs, ours = (_parts(each, False)[::-1] for each in (written, os.path.abspath(str(file))))
    parting = next((pair for pair in zip(theirs, ours, strict=False) if len(set(pair)) > 1), ())
    if all(map(is_plain, parting)) and len(set(map(split_in, parting))) > 1:
        return True
    others = [path for path in (Path(written), beside / written) if parting and path.is_file()]
    return bool(others) and file.read() not in [path.read_bytes() for path in others]
