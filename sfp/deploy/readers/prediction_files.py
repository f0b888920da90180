"""A table of predictions, as people and tools write them, in place of a model."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, first_few, listing
from sfp.data.packing.reading import loosely
from sfp.deploy.readers.class_names import literal_in, numbers_for
from sfp.deploy.readers.prediction_tables import (
    CONFIDENCE,
    LABEL,
    PREDICTION,
    TOP_K,
    Table,
    columns_for,
    read_table_of,
)
from sfp.deploy.readers.score_columns import find_scores, highest, of_second_class, whole_family
from sfp.deploy.readers.settings import ASSUMED, Settings

LIST_OF_SCORES = re.compile(r"\[ *-?\d*\.\d")
LIST_OF_NUMBERS = re.compile(r"\[ *(\d+)[\d ,]*\]")  # timm's top k, which numpy prints
WHOLE_NUMBER = re.compile(r"-?\d+")


def read_predictions(path: Path, settings: Settings, images: pd.DataFrame) -> pd.DataFrame:
    """Return `predicted` and `confidence` for each of the source's images, in its order."""
    table = read_table_of(images, path, settings)
    answers = _answers(table)
    is_blank = answers["predicted"] == ""
    blank_lines = answers.index[is_blank]
    if len(blank_lines):
        places = [f"line {line}" for line in blank_lines]
        raise UserError(f"{path} has rows with no prediction. Fill them in:{listing(places)}")
    answers["predicted"] = _as_names(table, answers["predicted"])
    return answers.reset_index(drop=True)


def _answers(table: Table) -> pd.DataFrame:
    """Return each row's answer, as a name or a number, and its confidence."""
    column = table.settings.get(PREDICTION)
    if column is None:
        return highest(table, find_scores(table))
    _check_rivals(table, column)
    if _holds_scores(table, column):
        return highest(table, of_second_class(table, column))
    texts = table.texts[column]
    answer_in = {text: _best_answer(table, text) for text in texts.unique()}
    answers = {
        "predicted": texts.map(answer_in),
        "confidence": _confidence(table, column),
    }
    return pd.DataFrame(answers)


def _check_rivals(table: Table, column: str) -> None:
    """Refuse two columns that are both called as predictions are, and that disagree."""
    if table.settings.is_flag(PREDICTION):
        return
    other_columns = table.texts.columns.drop(column)
    rivals = columns_for(PREDICTION, other_columns)
    for rival in rivals:
        mapping = _one_to_one(table.texts[column], table.texts[rival])
        if mapping is None:
            raise UserError(
                f"{table.path} has the columns {column} and {rival}, which differ. Name the one "
                "to score with --prediction-column."
            )


def _one_to_one(keys: pd.Series, values: pd.Series | list[str]) -> dict[str, str] | None:
    """Return each key's value, if the two columns say the same under different names."""
    pairs = set(zip(keys, values, strict=True))
    mapping = dict(pairs)
    distinct_values = set(mapping.values())
    return mapping if len(distinct_values) == len(pairs) else None


def _holds_scores(table: Table, column: str) -> bool:
    """Whether a column of predictions has scores, and not the classes' names or numbers."""
    names = {*table.class_names, *numbers_for(table.classes)}
    plain = table.texts[column].map(loosely)
    is_name = plain.isin(names)
    numbers = table.numbers[column]
    others = numbers[~is_name].dropna()
    are_fractions = others % 1 != 0
    if are_fractions.any():
        return True
    # A few other whole numbers may be of classes that no image has.
    are_signed = (others < 0).any()
    are_the_most = len(others) > len(is_name) / 2
    return len(table.classes) == 2 and (are_signed or are_the_most)


def _best_answer(table: Table, text: str) -> str:
    """Return a cell as it is, unless it lists the top k answers: then return the first."""
    if not text.startswith("[") or loosely(text) in table.class_names:
        return text
    if LIST_OF_SCORES.match(text):
        raise UserError(f"{table.path} has lists of scores. Give each class a column.")
    numbers = LIST_OF_NUMBERS.fullmatch(text)
    if numbers:
        return numbers[1]
    names = literal_in(text.replace("' '", "', '"))  # numpy prints no commas
    if isinstance(names, list) and names:
        return str(names[0])
    return text


def _confidence(table: Table, prediction_column: str) -> pd.Series:
    """Return the probability of each written answer, or NaN where the table has none."""
    family = None if prediction_column in TOP_K else whole_family(table)
    if family:
        return highest(table, family)["confidence"]
    unknown = pd.Series(np.nan, table.texts.index)
    if CONFIDENCE not in table.settings:
        return unknown
    column = table.settings[CONFIDENCE]
    values = table.numbers[column]
    are_probabilities = values.dropna().between(0, 1)
    if not are_probabilities.all():
        return unknown
    if len(table.classes) == 2:  # below a half, it is of one class and not of the answer
        return np.maximum(values, 1 - values)
    return values


def _as_names(table: Table, answers: pd.Series) -> pd.Series:
    """Replace the classes' numbers by their names. Answers that are names stay as they are."""
    plain = answers.map(loosely)
    written = set(plain)
    if not all(WHOLE_NUMBER.fullmatch(answer) for answer in written):
        return answers
    settings = table.settings
    numbers = numbers_for(table.classes)
    labels = {loosely(label): label for label in set(table.labels)}
    # One label alone tells nothing of the model's classes, or of which is its number 0.
    can_be_numbers = written <= set(numbers) and len(numbers) > 1
    if not can_be_numbers:
        if written.isdisjoint(labels):
            answered = first_few(sorted(written, key=int))
            raise UserError(
                f"{table.path} answers {answered}, for the classes "
                f"{first_few(table.classes)}. Name every class, from number 0 on, with --classes."
            )
        return answers  # the labels are numbers themselves

    _add_order_of_true_labels(table)
    if labels.keys() == set(numbers):
        in_numeric_order = [labels[number] for number in numbers]
        settings.add(ASSUMED, classes=in_numeric_order)
    elif written <= labels.keys() and "classes" not in settings:
        return answers
    settings.add(ASSUMED, classes=table.classes)
    name_of = dict(zip(numbers, settings["classes"], strict=True))
    return plain.map(name_of)


def _add_order_of_true_labels(table: Table) -> None:
    """Take the classes' order from a column that has each image's true class as a number."""
    column = table.settings.get(LABEL)
    if column is None:
        return
    true_numbers = table.texts[column].map(loosely)
    name_of = _one_to_one(true_numbers, table.labels)
    numbers = numbers_for(table.classes)
    if name_of and name_of.keys() == set(numbers):
        classes = [name_of[number] for number in numbers]
        table.settings.add(f"the column {column}", classes=classes)
