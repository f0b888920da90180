"""`sfp pack`: the user's images to a dataset folder."""

import os
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, listing
from sfp.data.builders.bias import random_state, stratified_split
from sfp.data.images import BadImage, load_square, try_all
from sfp.data.packing.manifest import check_entries, read_entries
from sfp.store.datasets import Meta, dataset_writer
from sfp.store.staleness import record_sources

HELD_OUT = 0.15  # each of validation and test, where the source names none


def pack(
    source: Path,
    out: Path,
    size: int,
    columns: Mapping[str, str] | None = None,
    seed: int = 0,
    augment: Literal["none", "crop", "domainbed"] = "none",
    skip_bad: bool = False,
    workers: int = 1,
) -> pd.DataFrame:
    """Write the dataset and return its index. Any fault gives one message, and no output."""
    entries = read_entries(source, columns or {})
    problems = check_entries(entries)
    absent = [e for e in entries if e.cells["path"] and not _exists(e.file.container, e.file.name)]
    if not skip_bad:
        problems += [f"{entry.place}: {entry.file}: no such file" for entry in absent]
    if problems:
        raise UserError(f"{source} cannot be packed until these are fixed:{listing(problems)}")

    files = [entry.file for entry in entries]
    with dataset_writer(out) as writer:
        record_sources(writer.folder, source, [Path(str(file)) for file in files])
        kept: list[dict[str, str]] = []
        images = try_all(partial(load_square, size=size), files, workers)
        for entry, image in zip(entries, images, strict=True):
            if isinstance(image, BadImage):
                is_row = entry.place != entry.file.name
                problems.append(f"{entry.place}: {image}" if is_row else str(image))
            else:
                writer.add(image)
                kept.append(entry.cells)
        if problems and not (skip_bad and kept):
            raise UserError(
                f"{source} has unusable images. Replace them, or leave them out with "
                f"--skip-bad-images:{listing(problems)}"
            )
        if problems:
            print(f"warning: skipped {len(problems)} images:{listing(problems)}")
        index, meta = _numbered(pd.DataFrame(kept), seed)
        if len(meta.classes) < 2:
            raise UserError(f"{source} has only the class '{meta.classes[0]}'; two are needed.")
        writer.finish(index, meta.model_copy(update={"augment": augment}))
    return index


def _exists(container: Path, name: str) -> bool:
    return os.path.isfile(os.path.join(container, name)) or container.is_file()


def _numbered(table: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, Meta]:
    index, names = pd.DataFrame(), {}
    for role in ("label", "env", "attribute"):
        if role in table:
            names[role] = sorted(set(table[role]), key=_naturally)
            index[role] = table[role].map({name: n for n, name in enumerate(names[role])})
    strata, rng = index.groupby(list(index)).ngroup().to_numpy(), random_state(seed)
    if "split" not in table:
        index["split"] = stratified_split(strata, HELD_OUT, HELD_OUT, rng)
    else:
        split = table["split"].to_numpy(dtype=object, copy=True)
        if "val" not in split:
            print(f"note: no validation rows, so {HELD_OUT:.0%} of training is held out for it")
            train = np.flatnonzero(split == "train")
            split[train] = stratified_split(strata[train], HELD_OUT, 0, rng)
        index["split"] = split
    meta = Meta(
        classes=names["label"], envs=names.get("env", []), attributes=names.get("attribute", [])
    )
    return index, meta


def _naturally(name: str) -> tuple[str, str]:
    """Sort 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name
