"""What reading a source gives: an entry for each image, and what was understood on the way."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sfp.data.listing import File

ROLES = ("path", "label", "split", "env", "attribute", "subject")
NAMED = ("label", "env", "attribute")
UNKNOWN = {"unknown", "?"}
MISSING = {"na", "n/a", "nan", "null", "none", "#n/a", "-", "-1"}
MOST_NUMBERS = 20  # distinct values, past which a column of numbers is taken for a measurement


@dataclass(frozen=True)
class Options:
    """How the user says that a source is to be read."""

    columns: Mapping[str, str] = field(default_factory=dict)  # by role
    root: Path | None = None
    split_map: Mapping[str, str] = field(default_factory=dict)
    label_pattern: str | None = None  # takes labels from file names


@dataclass(slots=True)
class Entry:
    place: str  # how a message points at it
    file: File
    cells: dict[str, str]  # by role
    written: str  # its path as the source gives it
    others: tuple[str, ...] = ()  # its cells in the columns that have no role


@dataclass
class Reading:
    entries: list[Entry]
    other_columns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # these travel with every figure
    tables: list[Path] = field(default_factory=list)  # those of a folder that gave the labels

    def values(self, role: str) -> Counter[str]:
        return Counter(entry.cells[role] for entry in self.entries if role in entry.cells)


def problems_of(entries: list[Entry]) -> list[str]:
    """What is empty, repeated or ambiguous."""
    problems = []
    first: dict[str, Entry] = {}
    places: dict[tuple[str, str], str] = {}
    for entry in entries:
        cells = entry.cells
        for role, name in cells.items():
            if not name and role != "attribute":
                problems.append(f"{entry.place}: the {role} is empty")
            elif role in NAMED:
                places.setdefault((role, name), entry.place)
        earlier = first.setdefault(os.path.abspath(str(entry.file)), entry)
        if earlier is not entry and cells["path"]:
            how = "in two splits" if earlier.cells.get("split") != cells.get("split") else "twice"
            problems.append(f"{earlier.place} and {entry.place}: {cells['path']} is listed {how}")
    spellings = defaultdict(list)
    for (role, name), place in places.items():
        spellings[role, loosely(name)].append(f"'{name}' ({place})")
    return problems + [
        f"is the {role} {' and '.join(found)} the same? Spell it one way, or rename one"
        for (role, _), found in spellings.items()
        if len(found) > 1
    ]


def blank_unknown_attributes(reading: Reading) -> None:
    """NA can be a real attribute, unless every training image has it."""
    training = {
        entry.cells.get("attribute", "").casefold()
        for entry in reading.entries
        if entry.cells.get("split") == "train"
    }
    words = UNKNOWN | (training if len(training) == 1 and training <= MISSING else set())
    for entry in reading.entries:
        if entry.cells.get("attribute", "").casefold() in words:
            entry.cells["attribute"] = ""
    if count := reading.values("attribute")[""]:
        reading.notes.append(f"the attribute of {count:,} images is unknown")


def doubts_about_names(reading: Reading) -> list[str]:
    """Names that can be meant, but seldom are."""
    doubts = []
    for role in NAMED:
        names = [name for name in reading.values(role) if name]
        numbers = [name for name in names if re.fullmatch(r"[+-]?\d+([.,]\d+)?", name)]
        by_value = defaultdict(list)
        for name in numbers:
            by_value[float(name.replace(",", "."))].append(name)
        for same in (same for same in by_value.values() if len(same) > 1):
            doubts.append(f"The {role}s {' and '.join(same)} are kept apart, though one number")
        fractions = sum(not value.is_integer() for value in by_value)
        many = len(numbers) > MOST_NUMBERS and role != "label"
        if len(numbers) == len(names) and (many or fractions > 5):
            doubts.append(
                f"The {role} looks continuous: each of {len(names)} values is a group. Bin it"
            )
        for name in names:
            if name.casefold() in MISSING | UNKNOWN and (name != "-1" or len(names) > 2):
                doubts.append(f"'{name}' counts as a {role} of its own, though it may mean missing")
        joined = [name for name in names if _holds_several(name, names)]
        if joined:
            doubts.append(
                f"Cells such as '{joined[0]}' seem to hold several {role}s, and count as one"
            )
    return doubts


def _holds_several(name: str, names: list[str]) -> bool:
    parts = [part.strip() for part in re.split(r"[|;,+ ]", name) if part.strip()]
    return len(parts) > 1 and ("|" in name or all(part in names for part in parts))


def loosely(name: str) -> str:
    """Equal for names that are probably one: Cat and cat., or 1 and 1.0."""
    words = unicodedata.normalize("NFKC", name).casefold().rstrip(".").split()
    return re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(words))
