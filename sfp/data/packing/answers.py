"""A person's answers about some of a source's images: the file that `sfp ask` writes.

    path        the image, as the source names it
    attribute   what it shows. A blank is "cannot tell"
    asked       optional: why it was chosen, `random` or `doubted`
    choices     optional: the answers that were offered, with | between them

The file may have been through a spreadsheet, or made by hand.
"""

import difflib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, first_few, listing, unknown
from sfp.data.listing import File
from sfp.data.packing.reading import Reading, loosely
from sfp.data.tables import Table, read_table
from sfp.store.datasets import NOT_ASKED, REASONS_FOR_ASKING

CANNOT_TELL = {"", "?", "-", "cannot tell", "can't tell", "unknown", "unsure", "not sure", "n/a"}

# With no list of choices, a value is taken for a slip if it is rare, and much like a common one.
RARER_BY = 5
LIKENESS = 0.75


def read_answers(path: Path, reading: Reading) -> pd.DataFrame:
    """Return the `attribute` and `asked` of each row of the reading, under the same index.

    An attribute is "" where it is unknown. `asked` is "no" for an image that the file does not
    list, and "unstated" where the file does not say why it was chosen.

    Raises:
        UserError: Naming each line that is misspelt, is about no image of the source, is about
            one of the source's own test images, or contradicts another.
    """
    table = _read_file(path)
    lines = [line for line, _ in table.lines]
    problems: list[str] = []
    rows = _find_rows(table, reading.images, problems)
    attributes = _spelt_one_way(table, reading.images, problems)
    reasons = _reasons(table, problems)

    answers = pd.DataFrame({"attribute": "", "asked": NOT_ASKED}, index=reading.images.index)
    first_lines: dict[int, int] = {}
    for line, row, attribute, reason in zip(lines, rows, attributes, reasons, strict=True):
        if row is None:
            continue
        if row not in first_lines:
            first_lines[row] = line
            answers.loc[row] = [attribute, reason]
        elif answers.at[row, "attribute"] != attribute:
            problems.append(f"lines {first_lines[row]} and {line} give one image two answers")

    if problems:
        raise UserError(f"{path} cannot be read until these are fixed:{listing(problems)}")
    if not any(attributes):
        raise UserError(
            f"{path} has no answers: its column 'attribute' is blank. Fill it in, or save the "
            "file from questions.html over it."
        )
    return answers


def out_of_the_test(split: pd.DataFrame, answers: pd.DataFrame, reading: Reading) -> np.ndarray:
    """Return each row's split, with any answered image of a drawn test moved to training.

    `split` has the columns `split` and `unit`. A unit moves whole. Nothing moves if the questions
    came from `sfp ask` on the same source, with the same seed.
    """
    is_test = split["split"] == "test"
    is_asked = answers["asked"] != NOT_ASKED
    units = split["unit"]
    answered_units = units[is_test & is_asked]
    must_move = is_test & units.isin(answered_units)
    if must_move.sum() > is_test.sum() / 2:
        raise UserError(
            "--answers describes most of the images, and so leaves too few for a test. Give "
            "the attributes as a column of a manifest instead."
        )
    if must_move.any():
        reading.notes.append(
            f"{must_move.sum():,} images go to training and not to the test, since answers "
            "describe them"
        )
    moved = split["split"].mask(must_move, "train")
    return moved.to_numpy(dtype=object)


def _read_file(path: Path) -> Table:
    if not path.is_file():
        raise UserError(f"--answers: there is no file {path}. `sfp ask` writes one.")

    def is_header(headings: list[str]) -> bool:
        return "path" in headings and "attribute" in headings

    table = read_table(File(path.parent, path.name), is_header)
    if table is None:
        raise UserError(f"{path} has no header with the columns path and attribute. Add one.")
    return table


def _cells(table: Table, name: str) -> list[tuple[int, str]]:
    """Return a column's line numbers and cells. A column that the file lacks is blank."""
    lines = [line for line, _ in table.lines]
    if name not in table.headings:
        return [(line, "") for line in lines]
    cells = table.column(name)
    # We write an apostrophe before text that a spreadsheet would run as a formula.
    plain = [re.sub(r"^'(?=[=+\-@])", "", cell) for cell in cells]
    return list(zip(lines, plain, strict=True))


def _find_rows(table: Table, images: pd.DataFrame, problems: list[str]) -> list[int | None]:
    """Return the reading's row for each line, or None where a problem was noted."""
    finder = _Finder(images)
    rows: list[int | None] = []
    for line, path in _cells(table, "path"):
        found = finder.rows_of(path)
        problem = ""
        if not found:
            problem = f"the source has no image '{path}' in a split that is kept"
        elif len(found) > 1:
            written = list(images["written"][found])
            candidates = first_few(written, most=3)
            problem = f"'{path}' could be any of {candidates}. Write more of its path"
        elif "split" in images and images["split"][found[0]] == "test":
            problem = f"'{path}' is a test image, which answers must not describe. Delete the line"
        if problem:
            problems.append(f"line {line}: {problem}")
            rows.append(None)
        else:
            rows.append(found[0])
    return rows


class _Finder:
    """Finds an image by its path, whether that is whole, cut short or in another case."""

    def __init__(self, images: pd.DataFrame) -> None:
        self.images = images
        self.rows_by_name: defaultdict[str, set[int]] = defaultdict(set)
        paths = zip(images.index, images["written"], images["file"], strict=True)
        for row, written, file in paths:
            self.rows_by_name[_name(written)].add(row)
            self.rows_by_name[_name(file.name)].add(row)

    def rows_of(self, path: str) -> list[int]:
        """Return the rows that `path` names, by the strictest way of reading that finds any."""
        wanted = _tidy(path)
        loosely_wanted = _loose(wanted)
        namesakes = self.rows_by_name.get(_name(path), ())

        as_written = []
        on_disk = []
        loose = []
        for row in sorted(namesakes):
            written = _tidy(self.images["written"][row])
            file = self.images["file"][row]
            whole = _tidy(os.path.abspath(str(file)))
            if written == wanted:
                as_written.append(row)
            if _ends_with(whole, wanted):
                on_disk.append(row)
            if any(_ends_with(_loose(own), loosely_wanted) for own in (written, whole)):
                loose.append(row)
        return as_written or on_disk or loose


def _name(path: str) -> str:
    """Return a path's last part, in its loose form."""
    _, _, name = _tidy(path).rpartition("/")
    return _loose(name)


def _loose(path: str) -> str:
    """Ignore case, and the zeros that a spreadsheet drops from the front of a number."""
    return path.lstrip("0") if path.isdigit() else path.casefold()


def _ends_with(path: str, ending: str) -> bool:
    return f"/{path}".endswith(f"/{ending}")


def _tidy(path: str) -> str:
    with_slashes = unicodedata.normalize("NFC", path).replace("\\", "/")
    return os.path.normpath(with_slashes)


def _spelt_one_way(table: Table, images: pd.DataFrame, problems: list[str]) -> list[str]:
    """Return each line's attribute, under one spelling for each value."""
    cells = _cells(table, "attribute")
    choices = _choices(table)
    counts = Counter(cell for _, cell in cells if loosely(cell) not in CANNOT_TELL)
    commonest_first = [cell for cell, _ in counts.most_common()]
    source_attributes = filter(None, images.get("attribute", ()))
    in_source = _by_key(source_attributes)
    spellings = _by_key(commonest_first) | choices | in_source
    accepted = choices or (_without_slips(counts) | in_source)

    attributes = []
    for line, cell in cells:
        key = _key(cell)
        if key in accepted:
            attributes.append(spellings[key])
            continue
        attributes.append("")
        if loosely(cell) not in CANNOT_TELL:
            problem = unknown("answer", cell, accepted.values())
            if not choices:
                problem += " If both are meant, list every value in a column 'choices', as a|b"
            problems.append(f"line {line}: {problem}")
    return attributes


def _choices(table: Table) -> dict[str, str]:
    """Return the values that any line offers, by their keys."""
    offered = []
    for _, cell in _cells(table, "choices"):
        offered += [name.strip() for name in cell.split("|")]
    return _by_key(filter(None, offered))


def _key(value: str) -> str:
    """Return what is left of a value after a spreadsheet or a typist: no case, no leading zero."""
    return re.sub(r"^0+(?=\d+$)", "", loosely(value))


def _by_key(values: Iterable[str]) -> dict[str, str]:
    """Return the first spelling of each value."""
    spellings: dict[str, str] = {}
    for value in values:
        single_spaced = " ".join(value.split())
        spellings.setdefault(_key(value), single_spaced)
    return spellings


def _without_slips(counts: Counter[str]) -> dict[str, str]:
    """Return the values that are no rare misspelling of a common one."""
    counts_by_key: Counter[str] = Counter()
    for value, count in counts.items():
        counts_by_key[_key(value)] += count

    accepted = {}
    for key, spelling in _by_key(counts).items():
        least = RARER_BY * counts_by_key[key]
        common = [other for other, count in counts_by_key.items() if count >= least]
        if not difflib.get_close_matches(key, common, cutoff=LIKENESS):
            accepted[key] = spelling
    return accepted


def _reasons(table: Table, problems: list[str]) -> list[str]:
    """Return why each line's image was chosen."""
    reasons = []
    for line, cell in _cells(table, "asked"):
        reason = loosely(cell) or "unstated"
        if reason not in REASONS_FOR_ASKING:
            problem = unknown("reason", cell, ("random", "doubted"))
            problems.append(f"line {line}, column 'asked': {problem}")
        reasons.append(reason)
    return reasons
