"""A table of predictions, as people and tools write them, in place of a model."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, first_few, listing
from sfp.data.packing.reading import loosely
from sfp.data.tables import heading
from sfp.deploy.readers.class_names import literal_in, numbers_for
from sfp.deploy.readers.paths import lines_of_images
from sfp.deploy.readers.prediction_columns import (
    CONFIDENCE,
    LABEL,
    PATH,
    PREDICTION,
    SCORE_KINDS,
    TRUE_LABELS,
    Cells,
    ScoreColumns,
    columns_for,
    families_in,
    read_cells,
)
from sfp.deploy.readers.probabilities import PROBABILITIES, as_probabilities
from sfp.deploy.readers.settings import ASSUMED, Settings

LIST_OF_SCORES = re.compile(r"\[ *-?\d*\.\d")
LIST_OF_NUMBERS = re.compile(r"\[ *(\d+)[\d ,]*\]")  # timm's top k, which numpy prints
WHOLE_NUMBER = re.compile(r"-?\d+")
TOP_K = ("index_0", "label_0")  # beside these, prob_1 is of the second best, and not of class 1


def read_predictions(path: Path, settings: Settings, images: pd.DataFrame) -> pd.DataFrame:
    """Return `predicted` and `confidence` for each of the source's images, in its order."""
    labels = list(images["label"])
    classes = settings.get("classes") or sorted(set(labels))
    cells = read_cells(path, settings, classes)
    lines = lines_of_images(cells.texts[settings[PATH]], images, path)
    table = _Table(cells.on_lines(lines), settings, classes, labels)
    del cells  # a wide table is large

    answers = table.answers()
    blank = [f"line {line}" for line in answers.index[answers["predicted"] == ""]]
    if blank:
        raise UserError(f"{path} has rows with no prediction. Fill them in:{listing(blank)}")
    answers["predicted"] = table.as_names(answers["predicted"])
    return answers.reset_index(drop=True)


@dataclass
class _Table:
    """The rows of the source's images, with what is known of their classes."""

    cells: Cells
    settings: Settings
    classes: list[str]  # from --classes, or else the labels in alphabetical order
    labels: list[str]  # of each row

    @cached_property
    def _class_names(self) -> set[str]:
        return {loosely(name) for name in self.classes}

    def answers(self) -> pd.DataFrame:
        """Return each row's answer, as a name or a number, and its confidence."""
        column = self.settings.get(PREDICTION)
        if column is None:
            scores = self._whole_family() or self._bare_columns() or self._single_score()
            self._check_not_one_hot(scores)
            return self._highest(scores)
        self._check_rivals(column)
        if self._holds_scores(column):
            return self._highest(self._of_second_class(column))
        predicted = self.cells.texts[column].map(self._best_of_a_list(column))
        return pd.DataFrame({"predicted": predicted, "confidence": self._confidence(column)})

    def as_names(self, answers: pd.Series) -> pd.Series:
        """Replace the classes' numbers by their names. Answers that are names stay as they are."""
        plain = answers.map(loosely)
        written = set(plain)
        if not all(WHOLE_NUMBER.fullmatch(answer) for answer in written):
            return answers
        numbers = numbers_for(self.classes)
        labels = {loosely(label): label for label in set(self.labels)}
        if not written <= set(numbers):
            if written.isdisjoint(labels):
                raise UserError(
                    f"{self.cells.path} answers {first_few(sorted(written, key=int))}, but the "
                    f"numbers of {len(numbers)} classes are 0 to {numbers[-1]}. Name every class, "
                    "from number 0 on, with --classes."
                )
            return answers  # the labels are numbers themselves

        self._add_order_of_true_labels()
        if labels.keys() == set(numbers):
            self.settings.add(ASSUMED, classes=[labels[number] for number in numbers])
        elif written <= labels.keys() and "classes" not in self.settings:
            return answers
        self.settings.add(ASSUMED, classes=self.classes)
        return plain.map(dict(zip(numbers, self.settings["classes"], strict=True)))

    def _add_order_of_true_labels(self) -> None:
        """Take the classes' order from a column that has each image's true class as a number."""
        if LABEL not in self.settings:
            return
        column = self.settings[LABEL]
        pairs = set(zip(self.cells.texts[column].map(loosely), self.labels, strict=True))
        name_of = dict(pairs)
        numbers = numbers_for(pairs)
        if name_of.keys() == set(numbers) and len(pairs) == len(set(self.labels)):
            self.settings.add(f"the column {column}", classes=[name_of[n] for n in numbers])

    def _check_rivals(self, column: str) -> None:
        """Refuse two columns that are both called as predictions are, and that disagree."""
        if self.settings.is_flag(PREDICTION):
            return
        texts = self.cells.texts
        for rival in columns_for(PREDICTION, list(texts.columns.drop(column))):
            pairs = set(zip(texts[column], texts[rival], strict=True))
            if not len(pairs) == texts[column].nunique() == texts[rival].nunique():
                raise UserError(
                    f"{self.cells.path} has the columns {column} and {rival}, which differ. Name "
                    "the one to score with --prediction-column."
                )

    def _holds_scores(self, column: str) -> bool:
        """Whether a column of predictions has scores, and not the classes' names or numbers."""
        names = {*self._class_names, *numbers_for(self.classes)}
        is_name = self.cells.texts[column].map(loosely).isin(names)
        others = self.cells.numbers[column][~is_name].dropna()
        if (others % 1 != 0).any():
            return True
        # Whole numbers may be of classes that no image has, unless they are signed or the most.
        return len(self.classes) == 2 and ((others < 0).any() or 2 * len(others) > len(is_name))

    def _best_of_a_list(self, column: str) -> dict[str, str]:
        """Map each text of a column to its answer, which is the first if the text is a top k."""
        answers = {text: text for text in self.cells.texts[column].unique()}
        for text in answers:
            if not text.startswith("[") or loosely(text) in self._class_names:
                continue
            if LIST_OF_SCORES.match(text):
                raise UserError(
                    f"{self.cells.path} has lists of scores in {column}. Give each class a column."
                )
            numbers = LIST_OF_NUMBERS.fullmatch(text)
            names = literal_in(text.replace("' '", "', '"))  # numpy prints no commas
            if numbers:
                answers[text] = numbers[1]
            elif isinstance(names, list) and names:
                answers[text] = str(names[0])
        return answers

    def _confidence(self, prediction_column: str) -> pd.Series:
        """Return the probability of each written answer, or NaN where the table has none."""
        family = None if prediction_column in TOP_K else self._whole_family()
        if family:
            return self._highest(family)["confidence"]
        unknown = pd.Series(np.nan, self.cells.texts.index)
        if CONFIDENCE not in self.settings:
            return unknown
        values = self.cells.numbers[self.settings[CONFIDENCE]]
        if not values.dropna().between(0, 1).all():
            return unknown
        if len(self.classes) == 2:  # below a half, it is of one class and not of the answer
            return np.maximum(values, 1 - values)
        return values

    def _families(self) -> list[ScoreColumns]:
        return families_in(list(self.cells.numbers.columns), self.classes)

    def _whole_family(self) -> ScoreColumns | None:
        """Find columns such as p(cat) and p(dog), or 0 and 1, that cover every class."""
        for family in self._families():
            names = {loosely(name) for name in family.by_class}
            is_whole = self._class_names <= names or names == set(numbers_for(self.classes))
            if is_whole and len(names) > 1:
                return family
        return None

    def _columns_named_as_classes(self) -> list[str]:
        return [name for name in self.cells.numbers if loosely(name) in self._class_names]

    def _bare_columns(self) -> ScoreColumns | None:
        """Find a column under each class's bare name, with those of classes that no image has."""
        numbers = self.cells.numbers
        named = self._columns_named_as_classes()
        if len(named) < len(self.classes):
            return None
        rest = numbers.drop(columns=[*named, *self.cells.texts])
        others = list(rest.columns[(rest % 1 > 0).any()])  # whole numbers are ids or counts
        if others and "classes" not in self.settings and not _sum_to_one(numbers[named]):
            if not _sum_to_one(numbers[named + others]):
                raise UserError(
                    f"{self.cells.path}: no image is labelled {first_few(others)}, so those "
                    "columns may be classes or not. Name all of the model's with --classes."
                )
            named += others
        return ScoreColumns({name: name for name in named})

    def _single_score(self) -> ScoreColumns:
        """Find the one score that tells two classes apart. This is the last resort."""
        names = {*self._class_names, *numbers_for(self.classes)}
        lone = [ScoreColumns({name: name}) for name in self._columns_named_as_classes()]
        for family in self._families():
            first, *further = family.by_class
            if loosely(first) in names and not further:
                lone.append(family)
        if len(self.classes) == 2 and len(lone) == 1:
            return lone[0]
        if len(self.classes) == 2 and self._has_nothing_but_a_score():
            return self._of_second_class(self.settings[CONFIDENCE])

        advice = "Name it with --prediction-column."
        if self._families():
            advice += " If it has a score for each class, name all of those with --classes."
        if LABEL in self.settings:
            advice += f" Its column {self.settings[LABEL]} may have the true labels."
        raise UserError(f"{self.cells.path} has no column of predictions. {advice}")

    def _has_nothing_but_a_score(self) -> bool:
        """Whether no other column could hold the answers, of which the score is the confidence."""
        score = self.settings.get(CONFIDENCE)
        if score is None or heading(score) in ("confidence", "conf"):
            return False
        others = set(self.cells.numbers) - {score, self.settings[PATH], ""}
        return all(heading(name) in TRUE_LABELS for name in others)

    def _of_second_class(self, column: str) -> ScoreColumns:
        if len(self.classes) != 2:
            raise UserError(
                f"{self.cells.path} has one score in {column}, for {len(self.classes)} classes. "
                "Give each class a column, or name that of the answers with --prediction-column."
            )
        return ScoreColumns({"1": column}, SCORE_KINDS.get(heading(column)))

    def _check_not_one_hot(self, columns: ScoreColumns) -> None:
        """Refuse columns of 0 and 1 that nothing calls scores, since labels are written so."""
        if columns.kind or "scores" in self.settings:
            return
        names = list(columns.by_class.values())
        if np.isin(self.cells.numbers[names].to_numpy(), (0, 1)).all():
            raise UserError(
                f"{self.cells.path} has only 0 and 1 under {first_few(names)}, as true labels do. "
                "If they are the model's answers, add --scores probabilities. Otherwise name the "
                "column of those with --prediction-column."
            )

    def _highest(self, columns: ScoreColumns) -> pd.DataFrame:
        """Answer with the class that scores highest. A row that lacks a score gets no answer."""
        names = list(columns.by_class)
        headings = list(columns.by_class.values())
        scores = self.cells.numbers[headings].to_numpy()
        self.settings.add("its header", **{"scores in": headings})
        kind = self.settings.get("scores", columns.kind)
        if len(names) == 1:
            names.insert(0, self._opposite_of(names[0]))
            if kind is None and not ((scores < 0) | (scores > 1)).any():
                kind = PROBABILITIES
                self.settings.add(ASSUMED, **{f"{headings[0]} is": "a probability"})
        is_whole = ~np.isnan(scores).any(axis=1)
        probabilities = as_probabilities(scores, kind, str(self.cells.path))
        # Probabilities can round to the same 1, where the scores still differ.
        ranked = scores if scores.shape[1] > 1 else probabilities
        predicted = np.where(is_whole, np.array(names)[ranked.argmax(axis=1)], "")
        answers = {"predicted": predicted, "confidence": probabilities.max(axis=1)}
        return pd.DataFrame(answers, index=self.cells.texts.index)

    def _opposite_of(self, name: str) -> str:
        """Return the other of two classes, as a number if this one is given as a number."""
        pair = ["0", "1"] if name in ("0", "1") else self.classes
        return next(other for other in pair if loosely(other) != loosely(name))


def _sum_to_one(scores: pd.DataFrame) -> bool:
    return bool(np.allclose(scores.sum(axis=1), 1, atol=0.02))
