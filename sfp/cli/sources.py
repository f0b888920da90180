"""The options of every command that reads labelled images."""

import argparse
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from sfp.core.errors import UserError
from sfp.data.packing import ROLES

if TYPE_CHECKING:
    from sfp.data.packing.reading import Labelled

BEFORE_THE_NUMBER = r"(.+?)[\s_.-]*\(?\d+\)?$"  # diving_12, cat.3, Dog (7)
COLUMN_HELP = {
    "path": "the column of images",
    "label": "the column of classes",
    "split": "the column of train, val and test",
    "env": "the column of environments or domains",
    "attribute": "the column that, with the class, makes a group",
    "subject": "the column of patients, say, whose images stay in one split",
}


def add_source_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how to read a source. `source_of` collects them."""
    group = parser.add_argument_group("reading the source")
    for role in ROLES:
        group.add_argument(f"--{role}-column", metavar="NAME", help=COLUMN_HELP[role])
    group.add_argument("--group-column", type=_refuse_group_column, help=argparse.SUPPRESS)
    group.add_argument(
        "--ignore-column",
        action="append",
        default=[],
        metavar="NAME",
        help="a column that is not what its name suggests",
    )
    group.add_argument("--root", type=Path, metavar="DIR", help="where a manifest's paths start")
    group.add_argument(
        "--split-map",
        nargs="+",
        action="extend",
        default=[],
        type=_renaming,
        metavar="NAME=SPLIT",
        help="SPLIT is train, val, test or skip",
    )
    group.add_argument(
        "--labels-from-names",
        nargs="?",
        const=BEFORE_THE_NUMBER,
        type=_pattern,
        metavar="REGEX",
        help="its first group, or groups named label, attribute, env, subject and split; "
        "by default, the name up to its number",
    )
    group.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="files of a folder or an archive to leave out, such as '*_mask.png'",
    )
    group.add_argument("--skip-bad-images", action="store_true", help="leave them out, and warn")
    group.add_argument("--workers", type=count, help="default: the rule's threads, or all cores")


def source_of(options: argparse.Namespace) -> "Labelled":
    """Return the source that the parsed options describe."""
    from sfp.data.packing.reading import Labelled

    columns = {role: getattr(options, f"{role}_column") for role in ROLES}
    split_map = dict(options.split_map)
    for name, split in options.split_map:
        if split_map[name] != split:
            raise UserError(f"--split-map makes '{name}' both {split} and {split_map[name]}.")
    return Labelled(
        path=options.source,
        columns={role: name for role, name in columns.items() if name},
        root=options.root,
        split_map=split_map,
        label_pattern=options.labels_from_names,
        skip_bad=options.skip_bad_images,
        workers=options.workers or _default_workers(),
        ignored_columns=tuple(options.ignore_column),
        excluded=tuple(options.exclude),
    )


def count(text: str) -> int:
    """Parse an argument that must be a whole number from 1."""
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not '{text}'")
    return int(text)


def _default_workers() -> int:
    threads = os.environ.get("OMP_NUM_THREADS", "")  # Snakemake sets it to the rule's threads
    if threads.isdigit():
        return max(int(threads), 1)
    return os.cpu_count() or 1


def _refuse_group_column(name: str) -> NoReturn:
    raise argparse.ArgumentTypeError(
        f"a group can mean two things. Give --attribute-column {name} for groups that are scored "
        f"apart (class x attribute), or --subject-column {name} for the images of one patient"
    )


def _renaming(text: str) -> tuple[str, str]:
    name, _, split = text.rpartition("=")
    if not name or split not in ("train", "val", "test", "skip"):
        raise argparse.ArgumentTypeError(f"'{text}' must be NAME=train, =val, =test or =skip")
    return name, split


def _pattern(text: str) -> str:
    try:
        groups = re.compile(text).groups
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}' is no regular expression: {error}") from None
    if not groups:
        raise argparse.ArgumentTypeError(f"'{text}' must be a regular expression with a (group)")
    return text
