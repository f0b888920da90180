"""`sfp ask SOURCE`: a page on which a person says what a few training images show."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.audit.pages import picture_of, render
from sfp.audit.user_images import UserImages
from sfp.core.errors import UserError
from sfp.core.files import digest, write_atomic
from sfp.data.packing.answers import CANNOT_TELL
from sfp.data.packing.holding import split_as_packed
from sfp.data.packing.reading import loosely
from sfp.deploy.outputs import check_output
from sfp.methods.base.questions import QUESTIONS, choose_questions
from sfp.report.tables.formats import inert, to_csv

PAGE = "questions.html"
SHEET = "answers.csv"
PAGE_MARK = b'<meta name="generator" content="sfp ask">'
MOST_VALUES = 20  # the page has a key for each
MOST_QUESTIONS = 1000
SIDE = 640  # pixels along a picture's longer side, at most


def ask(
    images: UserImages, values: Sequence[str], out: Path, count: int = QUESTIONS, seed: int = 0
) -> list[str]:
    """Write the page of questions and the blank sheet of answers, and return the lines to print.

    Args:
        images: All the images of a source. Only training images are asked about.
        values: The answers to choose from. If there are none, the page first asks for them.
        out: The folder to write into.
        count: How many images to ask about.
        seed: Of the split, where the source gives none, and of the questions.
    """
    _check_values(values)
    if count > MOST_QUESTIONS:
        raise UserError(f"--count is at most {MOST_QUESTIONS:,}, which one page can hold.")
    check_output(out / PAGE, images.inputs, [PAGE_MARK])
    check_output(out / SHEET, images.inputs, [b"attribute"])
    _refuse_to_lose_answers(out / SHEET)

    askable = _askable_rows(images, seed)
    training = images.with_rows(images.listed.iloc[askable])
    labels, _ = pd.factorize(training.listed["label"], sort=True)
    content = training.features.views["content"]
    questions = choose_questions(content, labels, count, seed)
    asked = training.listed.iloc[questions.rows]
    sheet = pd.DataFrame(
        {
            "path": asked["written"],
            "attribute": "",
            "asked": np.where(questions.at_random, "random", "doubted"),
            "choices": "|".join(values),
        }
    )

    shown = []
    paths = sheet["path"]
    reasons = sheet["asked"]
    for row, path, reason in zip(asked.index, paths, reasons, strict=True):
        picture = picture_of(training.picture(row), side=SIDE)
        question = {
            "url": picture.url,
            "coarse": picture.is_coarse,
            "path": inert(path),
            "asked": reason,
        }
        shown.append(question)
    task = {
        "questions": shown,
        "values": list(values),
        "mostValues": MOST_VALUES,
        "reserved": sorted(CANNOT_TELL),
        # The browser keeps answers under this name, so that another page's are never taken up.
        "storageKey": f"sfp-ask-{digest([shown, list(values)])}",
    }
    write_atomic(out / PAGE, render("questions.html.j2", task=task))
    write_atomic(out / SHEET, to_csv(sheet))
    return [
        f"Open {out / PAGE} in a browser, and say what each of its {len(sheet)} images shows.",
        f"Save its answers over {out / SHEET}, or fill in that file's column 'attribute' by hand.",
    ]


def _check_values(values: Sequence[str]) -> None:
    """Refuse values that the page could not offer, or that could not be told apart when read."""
    if len(values) == 1:
        raise UserError("--values needs two names or more, with spaces between them: land water.")
    if len(values) > MOST_VALUES:
        raise UserError(f"--values takes at most {MOST_VALUES} names. Merge the rare ones.")
    seen = set()
    for value in values:
        if loosely(value) in CANNOT_TELL:
            raise UserError(f"--values: '{value}' means \"cannot tell\", which is always offered.")
        if "|" in value:
            raise UserError(f"--values: '{value}' has a |, which parts the values. Rename it.")
        if loosely(value) in seen:
            raise UserError(f"--values names '{value}' twice.")
        seen.add(loosely(value))


def _refuse_to_lose_answers(sheet: Path) -> None:
    """Let a sheet be replaced only if it is still blank, and in the form that we wrote."""
    if not sheet.exists():
        return
    with suppress(ValueError, KeyError):  # a spreadsheet has saved it, so someone has worked on it
        table = pd.read_csv(sheet, dtype=str, keep_default_na=False)
        if not table["attribute"].any():
            return
    raise UserError(
        f"{sheet} has answers, which would be lost. Use them with --answers {sheet}, or give "
        "another --out."
    )


def _askable_rows(images: UserImages, seed: int) -> np.ndarray:
    """Return a row for each distinct training picture that has no twin among the held-out ones."""
    held = split_as_packed(images.source, images.reading, seed)
    is_training = held["split"] == "train"
    pictures = held["picture"]
    digests = pd.Series([file.digest() for file in images.listed["file"]])

    has_held_out_twin = pictures.isin(pictures[~is_training])
    has_held_out_twin |= digests.isin(digests[~is_training])
    is_repeat = pictures.duplicated() | digests.duplicated()
    rows = np.flatnonzero(is_training & ~has_held_out_twin & ~is_repeat)
    labels = images.listed["label"].iloc[rows]
    if labels.nunique() < 2:
        raise UserError(
            f"{images.source.path} needs training images of two classes or more, since held-out "
            "images are never asked about. Give the source that you will train on."
        )
    return rows
