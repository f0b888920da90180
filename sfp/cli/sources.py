"""The options of every command that reads labelled images."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

from sfp.data.packing import ROLES

BEFORE_THE_NUMBER = r"(.+?)[\s_.-]*\(?\d+\)?$"


def add_source_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the source").add_argument
    for role in ROLES[:-1]:
        add(f"--{role}-column", metavar="NAME", help=f"if it is not called {role}")
    add("--subject-column", "--group-column", metavar="NAME", help="a patient, say: kept together")
    add("--root", type=Path, metavar="DIR", help="where a manifest's paths start")
    pairs: Any = {"nargs": "+", "action": "extend", "type": _renaming, "metavar": "NAME=SPLIT"}
    add("--split-map", default=[], help="SPLIT is train, val, test or skip", **pairs)
    pattern: Any = {"nargs": "?", "const": BEFORE_THE_NUMBER, "type": _pattern, "metavar": "REGEX"}
    add("--labels-from-names", help="its first group; default: up to a number", **pattern)
    add("--skip-bad-images", action="store_true", help="leave them out, and warn")
    add("--workers", type=count, help="default: the rule's threads, or all cores")


def source_of(options: argparse.Namespace) -> Any:
    from sfp.data.packing.reading import Labelled

    columns = {role: name for role in ROLES if (name := getattr(options, f"{role}_column"))}
    reading = columns, options.root, dict(options.split_map), options.labels_from_names
    threads = os.environ.get("OMP_NUM_THREADS", "")  # Snakemake sets it to the rule's threads
    workers = int(options.workers or (threads if threads.isdigit() else os.cpu_count()) or 1)
    return Labelled(options.source, *reading, options.skip_bad_images, workers)


def count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not '{text}'")
    return int(text)


def _renaming(text: str) -> tuple[str, str]:
    name, _, split = text.rpartition("=")
    if not name or split not in ("train", "val", "test", "skip"):
        raise argparse.ArgumentTypeError(f"'{text}' must be NAME=train, =val, =test or =skip")
    return name, split


def _pattern(text: str) -> str:
    try:
        if re.compile(text).groups:
            return text
    except re.error:
        pass
    raise argparse.ArgumentTypeError(f"'{text}' must be a regular expression with a (group)")
