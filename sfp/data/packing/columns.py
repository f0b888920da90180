"""Which of a source's columns is the label, the split, and so on.

A manifest, Parquet, arrays and WebDataset each give a reading whose columns have no roles yet.
`assign_roles` treats them all alike.
"""

import re
import shlex
from collections.abc import Mapping, Sequence

import pandas as pd

from sfp.core.errors import UserError, first_few, unknown
from sfp.data.packing import ROLES
from sfp.data.packing.reading import OTHER, Labelled, Reading
from sfp.data.packing.split_paths import (
    needs_placing,
    place_by_folders,
    splits_in_names,
    unplaced_error,
)
from sfp.data.packing.splits import (
    NUMBERS,
    are_splits,
    is_plain,
    rename_splits,
    split_in,
    splits_among,
)
from sfp.data.tables import Table, heading

# These are matched against a heading's letters and digits alone, in lower case.
SPLIT_HEADING = re.compile(
    r"subset|set|partition|phase|k?fold(id|\d*)|cvfold|usage|.*split.*"
    r"|(is|in|for)(train|val|test|eval|hold|held).*|(hold|held)out"
)
SUBJECT_HEADING = re.compile(
    r"(patient|lesion|subject|participant|person|individual|identity|user|speaker|donor|video"
    r"|study|case|slide)(id|uid|instanceuid|no|nr|num|number|code|name)?"
    r"|(pat|subj|celeb|animal|exam|scan|series|seq|sequence|track|specimen)(id|uid|instanceuid)"
    r"|pid"
)
NUMBERED_SPLIT_HEADINGS = ("subset", "set", "partition")  # may hold 0, 1 and 2
MOST_SPLITS = 7  # distinct values in a column of splits
FEWEST_SUBJECTS = 5  # fewer cannot be split three ways, and are more likely sites or classes
ONES = ("1", "1.0")
ZEROS = ("0", "0.0")
YES = {*ONES, "true", "yes", "y", "t"}
NO = {*ZEROS, "false", "no", "n", "f"}


def columns_of(table: Table, source: Labelled, but: str = "") -> dict[str, list[str]]:
    """Return a table's columns, without the one headed `but`, under the names a reading uses."""
    may_get_role = {*ROLES, *map(heading, source.columns.values())}
    columns = {}
    for position, name in enumerate(table.written):
        if heading(name) in ("", but):
            continue
        if heading(name) in may_get_role:
            columns[OTHER + name] = table.column(name)  # which refuses a repeated heading
        else:
            columns[OTHER + name] = [cells[position] for _, cells in table.lines]
    return columns


def assign_roles(reading: Reading, source: Labelled, usual_labels: Sequence[str] = ()) -> None:
    """Give the reading's columns their roles, and settle its split.

    Args:
        reading: It may have a `split` already, from where its tables or shards lie.
        source: Its options name columns, which override what their headings say.
        usual_labels: What the format calls its labels, besides "label".
    """
    free = _free_columns(reading, source)
    chosen = _named_columns(free, source)
    if "label" not in chosen:
        _choose_usual_label(chosen, free, usual_labels)
    if "split" not in chosen:
        _choose_split(chosen, free, source)
    if "subject" not in chosen:
        _choose_subject(chosen, free, source)

    images = reading.images.filter(["file", "path", "written", "place", "split"])
    for role, name in chosen.items():
        images[role] = free[name]
    unused = free.drop(columns=list(chosen.values()))
    if "label" not in chosen:
        images["label"], classes = _one_hot_labels(unused, images["place"], source)
        unused = unused.drop(columns=classes)
        reading.notes.append(f"labels come from the {len(classes)} columns of 0 and 1")
    reading.images = images.join(unused.add_prefix(OTHER))
    _note_columns(reading, chosen, list(unused))

    if "split" not in reading.images:
        _split_by_paths(reading, source)
    if "split" not in reading.images:
        _refuse_overlooked_split(unused, source)
    rename_splits(reading, source.split_map)


def _free_columns(reading: Reading, source: Labelled) -> pd.DataFrame:
    """Return the source's own columns under their own names, without those to be ignored."""
    own = reading.images.filter(regex=f"^{OTHER}")
    own = own.rename(columns=lambda name: name.removeprefix(OTHER))
    ignored = []
    for name in source.ignored_columns:
        column = _find(name, own, flag="--ignore-column", source=source)
        ignored.append(column)
    return own.drop(columns=ignored)


def _find(name: str, columns: pd.DataFrame, flag: str, source: Labelled) -> str:
    """Return the column that an option names, whatever its case and spacing."""
    for written in columns:
        if heading(written) == heading(name):
            return str(written)
    raise UserError(f"{source.path}, {flag}: {unknown('column', name, columns)}")


def _named_columns(free: pd.DataFrame, source: Labelled) -> dict[str, str]:
    """Return the column of each role that an option names, or that is called after its role."""
    chosen = {}
    for role, name in source.columns.items():
        if role != "path":
            chosen[role] = _find(
                name=name,
                columns=free,
                flag=f"--{role}-column",
                source=source,
            )
    for name in _unchosen(free, chosen):
        role = heading(name)
        is_open_role = role in ROLES and role != "path" and role not in chosen
        if is_open_role and (role == "label" or any(free[name])):
            chosen[role] = name
    return chosen


def _unchosen(free: pd.DataFrame, chosen: Mapping[str, str]) -> list[str]:
    return [name for name in free if name not in chosen.values()]


def _choose_usual_label(chosen: dict[str, str], free: pd.DataFrame, usual: Sequence[str]) -> None:
    """Take the column with one of the format's usual names for the label, if there is just one."""
    candidates = [name for name in _unchosen(free, chosen) if heading(name) in usual]
    if len(candidates) == 1:
        chosen["label"] = candidates[0]


def _choose_split(chosen: dict[str, str], free: pd.DataFrame, source: Labelled) -> None:
    """Take a column that holds the names of splits for the split, whatever it is called."""
    candidates = []
    for name in _unchosen(free, chosen):
        values = set(free[name])
        is_numbered = values == set(NUMBERS) and heading(name) in NUMBERED_SPLIT_HEADINGS
        is_named = len(values) <= MOST_SPLITS and are_splits(values)
        if is_numbered or is_named:
            candidates.append(name)
    if len(candidates) > 1:
        raise UserError(
            f"{source.path}: the columns {' and '.join(candidates)} each hold a split. "
            f"Choose one, as in --split-column {shlex.quote(candidates[0])}"
        )
    if candidates:
        chosen["split"] = candidates[0]


def _choose_subject(chosen: dict[str, str], free: pd.DataFrame, source: Labelled) -> None:
    """Take a column such as patient_id for the subject, or refuse if that is in doubt."""
    candidates = []
    for name in _unchosen(free, chosen):
        cells = free[name]
        filled = cells[cells != ""]
        groups_the_images = 1 < filled.nunique() < len(filled)
        if groups_the_images and SUBJECT_HEADING.fullmatch(_letters(name)):
            candidates.append(name)
    if not candidates:
        return

    name = candidates[0]
    cells = free[name]
    if len(candidates) > 1:
        doubt = f"so may {first_few(candidates[1:])}"
    elif not all(cells):
        doubt = "some of its cells are empty"
    elif cells.nunique() < FEWEST_SUBJECTS:
        doubt = f"it has only {cells.nunique()} values"
    else:
        chosen["subject"] = name
        return
    quoted = shlex.quote(name)
    raise UserError(
        f"{source.path}: the column '{name}' may name subjects, whose images must stay in one "
        f"split, but {doubt}. Add --subject-column {quoted}, or --ignore-column {quoted} if it "
        "does not."
    )


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _one_hot_labels(
    unused: pd.DataFrame,
    places: pd.Series,
    source: Labelled,
) -> tuple[pd.Series, list[str]]:
    """Return each row's label from columns of 0 and 1, and the names of those columns."""
    classes = [name for name in unused if unused[name].isin(ZEROS + ONES).all()]
    why_not = ""
    if len(classes) > 1:
        is_marked = unused[classes].isin(ONES)
        has_one_mark = is_marked.sum(axis=1) == 1
        if has_one_mark.all():
            return is_marked.idxmax(axis=1), classes
        place = places[~has_one_mark].iloc[0]
        why_not = f" Its columns of 0 and 1 are not classes, since {place} has no single 1."
    others = first_few(list(unused), most=50) or "no other"
    raise UserError(
        f"{source.path} has no header with the columns path, label.{why_not} Name the column of "
        f"labels with --label-column; it has: {others}."
    )


def _note_columns(reading: Reading, chosen: Mapping[str, str], unused: list[str]) -> None:
    uses = []
    for role, name in chosen.items():
        is_called_after_its_role = heading(name) == role
        uses.append(name if is_called_after_its_role else f"{name} as {role}")
    if uses:
        reading.notes.append(f"columns used: {', '.join(uses)}")
    if unused:
        reading.notes.append(f"columns ignored: {first_few(unused, most=50)}")


def _split_by_paths(reading: Reading, source: Labelled) -> None:
    """Give the reading the split that its paths show, if they show one."""
    paths = list(reading.images["path"])
    labels = list(reading.images["label"])
    placed = place_by_folders(paths, labels, source.split_map)
    if needs_placing(placed, source.split_map):
        raise unplaced_error(source.path, paths, placed)

    folders = [place.split for place in placed]
    is_all_training = all(split_in(name) == "train" for name in folders)
    if any(folders) and not is_all_training:
        reading.images["split"] = folders
        reading.notes.append("the split comes from the folders in the paths")
        return
    splits = splits_in_names(paths, labels)
    if splits:
        reading.images["split"] = splits
        reading.notes.append("the split comes from the files' names")


def _refuse_overlooked_split(unused: pd.DataFrame, source: Labelled) -> None:
    """Refuse to draw a split at random while a column seems to give one."""
    for name in unused:
        values = set(unused[name])
        has_split_heading = SPLIT_HEADING.fullmatch(_letters(name)) or is_plain(name)
        seems_a_split = has_split_heading or _look_like_splits(values)
        if len(values) > 1 and seems_a_split:
            examples = first_few(sorted(values))
            split_map = _example_map(name, sorted(values))
            quoted = shlex.quote(name)
            raise UserError(
                f"{source.path}: the column '{name}' ({examples}) may hold a split. To keep it, "
                f"add --split-column {quoted} --split-map {split_map}. For a random split, add "
                f"--ignore-column {quoted}"
            )


def _look_like_splits(values: set[str]) -> bool:
    if len(values) > MOST_SPLITS:
        return False
    if splits_among(values):
        return True
    # Among so few values, as in train and eval, "train" is no vehicle.
    plainly_named = {split_in(value) for value in values if is_plain(value)}
    has_training = "train" in plainly_named
    return has_training and len(values) <= 3


def _example_map(name: str, values: list[str]) -> str:
    """Return the --split-map that a column such as is_test or is_train most likely means."""
    is_yes_or_no = all(value.casefold() in YES | NO for value in values)
    if not is_yes_or_no:
        return "VALUE=train VALUE=val VALUE=test"
    marked = split_in(name) or "test"
    unmarked = "test" if marked == "train" else "train"
    pairs = []
    for value in values:
        split = marked if value.casefold() in YES else unmarked
        pairs.append(f"{value}={split}")
    return shlex.join(pairs)
