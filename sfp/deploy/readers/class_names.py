"""The names of a model's outputs: reading a list of them, and matching them to the labels."""

import ast
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from sfp.core.errors import UserError, first_few
from sfp.core.files import decode
from sfp.data.packing.reading import loosely

HEADINGS = {"class", "classes", "class_name", "label", "labels", "name", "names", "category"}


def classes_from_flag(words: Sequence[str]) -> list[str]:
    """Read what follows --classes: the names themselves, or one file of them."""
    classes = list(words)
    if len(words) == 1:
        classes = _classes_in_file(Path(words[0]))
    counts = Counter(classes)
    repeated = [name for name in counts if counts[name] > 1]
    if repeated:
        raise UserError(f"--classes names a class twice: {first_few(repeated)}.")
    return classes


def _classes_in_file(path: Path) -> list[str]:
    """Read a name from each line, unless the file is a list or a mapping in JSON or Python."""
    if not path.is_file():
        raise UserError(f"--classes: {path} is no file. Give one, or names with spaces between.")
    decoded = decode(path.read_bytes()) or ""
    text = decoded.strip()
    written = literal_in(text)
    if isinstance(written, list | dict):
        return in_order(written, str(path))
    if path.suffix.lower() == ".json" or not text:
        raise UserError(f"{path} is no JSON list of classes, nor a text with one on each line.")
    lines = [line.strip() for line in text.splitlines()]
    names = [line for line in lines if line]
    if names[0].casefold() in HEADINGS:
        raise UserError(
            f"{path} begins with '{names[0]}', which seems to be a heading. Delete that line, or "
            "if it is a class, write the classes as a JSON list."
        )
    return names


def literal_in(text: str) -> object:
    """Return the value that a text spells in JSON or Python, or None. No code is run."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return None


def in_order(names: object, origin: str) -> list[str]:
    """Return class names from a list, a mapping of numbers to names, or one of names to numbers."""
    if isinstance(names, Mapping):
        names = _by_number(names)
    if isinstance(names, list | tuple) and all(map(_can_be_a_name, names)):
        return [str(name) for name in names]
    raise UserError(
        f"{origin} must list the classes, or pair each with one of the numbers from 0 on. "
        "Give their names in order with --classes."
    )


def _can_be_a_name(value: object) -> bool:
    return isinstance(value, str | int)


def _by_number(pairs: Mapping[object, object]) -> list[object] | None:
    """Sort the names of id2label or class_to_idx. None if their numbers do not count from 0."""
    values_are_numbers = all(isinstance(value, int) for value in pairs.values())
    if values_are_numbers:
        name_of = {str(number): name for name, number in pairs.items()}
    else:
        name_of = {str(number): name for number, name in pairs.items()}
    numbers = numbers_for(pairs)
    if set(name_of) != set(numbers):
        return None
    return [name_of[number] for number in numbers]


def numbers_for(classes: Collection[object]) -> list[str]:
    """Return "0", "1" and so on, one for each class."""
    return [str(number) for number in range(len(classes))]


def spelt_as_labels(names: Sequence[str], labels: Iterable[str]) -> list[str]:
    """Return a model's names for classes as the source spells them: Cat as cat, or 1.0 as 1."""
    spelling = {loosely(label): label for label in set(labels)}
    respelt = {}
    for name in set(names):
        respelt[name] = spelling.get(loosely(name), name)
    shared = set(respelt.values()) & set(spelling.values())
    if not shared:
        answers = first_few(sorted(respelt))
        known = first_few(sorted(spelling.values()))
        raise UserError(
            f"the model answers {answers}, and the labels are {known}. "
            "Name its outputs in order with --classes."
        )
    return [respelt[name] for name in names]
