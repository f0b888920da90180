"""Which columns of a table of predictions hold scores, and the answers that those give."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, first_few
from sfp.data.packing.reading import loosely
from sfp.data.tables import heading
from sfp.deploy.readers.class_names import numbers_for
from sfp.deploy.readers.prediction_tables import CONFIDENCE, LABEL, PATH, TRUE_LABELS, Table
from sfp.deploy.readers.probabilities import (
    LOGITS,
    PROBABILITIES,
    as_probabilities,
    could_be_probabilities,
)
from sfp.deploy.readers.settings import ASSUMED

KINDS = {  # of score, by a word in a heading
    **dict.fromkeys(("p", "prob", "proba", "probability", "y_prob"), PROBABILITIES),
    "logit": LOGITS,
}
SCORE_OF_A_CLASS = re.compile(  # such as p(cat) or logit_3
    r"(?P<word>p|prob|proba|probability|score|logit|class)"
    r"(?: ?\((?P<bracketed>.*)\)|[_ ]+(?P<following>.+))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ScoreColumns:
    """Columns that hold one kind of score, each for one class."""

    by_class: dict[str, str]  # their headings, by the class's name or number
    kind: str | None = None

    @property
    def headings(self) -> list[str]:
        return list(self.by_class.values())


def find_scores(table: Table) -> ScoreColumns:
    """Find the scores of a table that has no column of answers, or refuse it."""
    columns = whole_family(table) or _bare_columns(table) or _single_score(table)
    if columns is None:
        advice = "Name it with --prediction-column."
        if _families(table):
            advice += " If it has a score for each class, name all of those with --classes."
        if LABEL in table.settings:
            advice += f" Its column {table.settings[LABEL]} may have the true labels."
        raise UserError(f"{table.path} has no column of predictions. {advice}")
    _check_not_one_hot(table, columns)
    return columns


def whole_family(table: Table) -> ScoreColumns | None:
    """Find columns such as p(cat) and p(dog), or 0 and 1, that cover every class."""
    numbers = set(numbers_for(table.classes))
    for family in _families(table):
        names = {loosely(name) for name in family.by_class}
        is_whole = table.class_names <= names or names == numbers
        if is_whole and len(names) > 1:
            return family
    return None


def of_second_class(table: Table, column: str) -> ScoreColumns:
    """Take one column for the score of the second of two classes."""
    count = len(table.classes)
    if count != 2:
        raise UserError(
            f"{table.path} has one score in {column}, for {count} classes. Give each class a "
            "column, or name that of the answers with --prediction-column."
        )
    kind = KINDS.get(heading(column))
    return ScoreColumns(by_class={"1": column}, kind=kind)


def highest(table: Table, columns: ScoreColumns) -> pd.DataFrame:
    """Answer with the class that scores highest. A row that lacks a score gets no answer."""
    settings = table.settings
    settings.add("its header", **{"scores in": columns.headings})
    scores = table.numbers[columns.headings].to_numpy()
    kind = settings.get("scores", columns.kind)
    names = list(columns.by_class)
    is_single = len(names) == 1
    if is_single:
        opposite = _opposite_of(names[0], table.classes)
        names.insert(0, opposite)
    if is_single and kind is None and could_be_probabilities(scores).all():
        kind = PROBABILITIES
        settings.add(ASSUMED, scores=kind)

    probabilities = as_probabilities(scores, kind, str(table.path))
    # Several sigmoids can round to the same 1, where the scores still differ.
    ranked = probabilities if is_single else scores
    best_columns = ranked.argmax(axis=1)
    best = np.array(names)[best_columns]
    lacks_a_score = np.isnan(scores).any(axis=1)
    answers = {
        "predicted": np.where(lacks_a_score, "", best),
        "confidence": probabilities.max(axis=1),
    }
    return pd.DataFrame(answers, index=table.texts.index)


def _families(table: Table) -> list[ScoreColumns]:
    """Sort the columns that name a class by their kind: all p(...), all logit_..., bare numbers."""
    by_word: dict[str, dict[str, str]] = defaultdict(dict)
    for name in table.numbers:
        match = SCORE_OF_A_CLASS.fullmatch(name)
        if name.isdecimal():
            by_word[""][name] = name
        elif match and loosely(name) not in table.class_names:
            word = match["word"].lower()
            of_class = match["following"] or match["bracketed"]
            by_word[word][of_class] = name
    families = []
    for word, columns in by_word.items():
        families.append(ScoreColumns(columns, kind=KINDS.get(word)))
    return families


def _named_as_classes(table: Table) -> list[str]:
    return [name for name in table.numbers if loosely(name) in table.class_names]


def _bare_columns(table: Table) -> ScoreColumns | None:
    """Find a column under each class's bare name, with those of classes that no image has."""
    named = _named_as_classes(table)
    if len(named) < len(table.classes):
        return None
    if "classes" not in table.settings:
        named += _further_classes(table, named)
    if len(named) < 2:
        return None
    return ScoreColumns({name: name for name in named})


def _further_classes(table: Table, named: list[str]) -> list[str]:
    """Return the other columns of fractions, if the named ones need them to add up to 1."""
    accounted_for = [*named, *table.texts]
    rest = table.numbers.drop(columns=accounted_for)
    has_fractions = (rest % 1 > 0).any()  # whole numbers are ids or counts
    others = list(rest.columns[has_fractions])
    if not others or _sum_to_one(table.numbers[named]):
        return []
    if _sum_to_one(table.numbers[named + others]):
        return others
    raise UserError(
        f"{table.path}: no image is labelled {first_few(others)}, so those columns may be "
        "classes or not. Name all of the model's with --classes."
    )


def _sum_to_one(scores: pd.DataFrame) -> bool:
    totals = scores.sum(axis=1)
    return bool(np.allclose(totals, 1, atol=0.02))


def _single_score(table: Table) -> ScoreColumns | None:
    """Find the one score that tells two classes apart."""
    if len(table.classes) != 2:
        return None
    names_and_numbers = {"0", "1", *table.class_names}
    lone = [ScoreColumns({name: name}) for name in _named_as_classes(table)]
    for family in _families(table):
        first, *further = family.by_class
        if loosely(first) in names_and_numbers and not further:
            lone.append(family)
    if len(lone) == 1:
        return lone[0]
    if _has_nothing_but_a_score(table):
        return of_second_class(table, table.settings[CONFIDENCE])
    return None


def _has_nothing_but_a_score(table: Table) -> bool:
    """Whether no other column could hold the answers, of which the score is the confidence."""
    score = table.settings.get(CONFIDENCE)
    if score is None or heading(score) in ("confidence", "conf"):
        return False
    accounted_for = {score, table.settings[PATH], ""}
    others = set(table.numbers) - accounted_for
    return all(heading(name) in TRUE_LABELS for name in others)


def _check_not_one_hot(table: Table, columns: ScoreColumns) -> None:
    """Refuse columns of 0 and 1 that nothing calls scores, since labels are written so."""
    if columns.kind or "scores" in table.settings:
        return
    values = table.numbers[columns.headings].to_numpy()
    if np.isin(values, (0, 1)).all():
        raise UserError(
            f"{table.path} has only 0 and 1 under {first_few(columns.headings)}, as true labels "
            "do. If they are the model's answers, add --scores probabilities. Otherwise name the "
            "column of those with --prediction-column."
        )


def _opposite_of(name: str, classes: list[str]) -> str:
    """Return the other of two classes, as a number if this one is given as a number."""
    numbers = ["0", "1"]
    pair = numbers if name in numbers else classes
    return next(other for other in pair if loosely(other) != loosely(name))
