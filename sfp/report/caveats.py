"""What weakens an experiment's figures. `collect` records it, and all that shows them prints it."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sfp.core.errors import first_few
from sfp.core.files import record_in, write_json
from sfp.planning.search import Space, edge_of
from sfp.store.datasets import Dataset

SPLIT_WORDS = {"train": "training", "val": "validation", "test": "test"}
FEW = 20  # validation images


def identical_rows(data: Dataset, results: Path) -> list[list[int]]:
    """Sets of rows with the same pixels. Finding them reads every image, so they are kept."""
    path = results / "cards" / f"identical-{data.meta.digest[:16]}.json"
    if not record_in(path):
        rows: dict[bytes, list[int]] = {}
        for row, image in enumerate(np.asarray(data.images)):
            rows.setdefault(hashlib.sha1(image.tobytes()).digest(), []).append(row)
        write_json(path, {"rows": [same for same in rows.values() if len(same) > 1]})
    return list(record_in(path)["rows"])


def units_of(data: Dataset, identical: list[list[int]]) -> np.ndarray:
    """A number for each row, which copies share, as do one subject's images."""
    contents = np.arange(len(data.index))
    for same in identical:
        contents[same] = same[0]
    subjects = data.file_column("subject")
    return joined(contents, *([] if subjects is None else [subjects]))


def joined(*keys: Any) -> np.ndarray:
    """A number for each image, equal for any that a chain of equal keys links."""
    from scipy.sparse import coo_array, csgraph

    count, codes = len(keys[0]), [pd.factorize(np.asarray(key))[0] for key in keys]
    firsts = np.concatenate([np.unique(code, return_index=True)[1][code] for code in codes])
    rows = np.tile(np.arange(count), len(keys))
    links = coo_array((np.ones(len(firsts)), (rows, firsts)), (count, count))
    return np.asarray(csgraph.connected_components(links, directed=False)[1])


def data_caveats(data: Dataset, identical: list[list[int]], selects: bool) -> list[str]:
    """`data` has any held-out domain as its test. `selects` if validation images choose a model."""
    notes, splits = [], data.index["split"].to_numpy()
    for split in ("train", "val", "test") if selects else ("train", "test"):
        present = set(data.column("label")[splits == split])
        absent = [name for label, name in enumerate(data.meta.classes) if label not in present]
        if absent:
            effect = ", so selection cannot judge it" if split == "val" else ""
            notes.append(f"No {SPLIT_WORDS[split]} image of {first_few(absent)}{effect}")
    for split, earlier in (("test", {"train", "val"}), ("val", {"train"}))[: 1 + selects]:
        leaked = [same for same in identical if earlier & set(splits[same])]
        if copies := sum(int((splits[same] == split).sum()) for same in leaked):
            notes.append(
                f"Copies of images seen before flatter accuracy: {copies:,} of the "
                f"{int((splits == split).sum()):,} {SPLIT_WORDS[split]} images"
            )
    if repeats := sum(max(int((splits[same] == "test").sum()) - 1, 0) for same in identical):
        notes.append(f"Repeated test images ({repeats:,}) count once in the intervals")
    if "attribute" in data.index:
        known = data.has_attribute()
        if unknown := int((~known[splits == "test"]).sum()):
            notes.append(f"{unknown:,} test images have no attribute, and so no group or side")
        if not data.meta.aligned:
            notes.append("No ID or OOD side: nothing says which attribute goes with which class")
    return notes


def selection_caveats(runs: pd.DataFrame) -> list[str]:
    """Of choices among steps or a sweep's points that rest on few images, or on none."""
    done = runs[runs["chosen"] & (runs["status"] == "done")]
    done = done[(done["settings"] != "") | (done["selection"] != "last")]
    notes = []
    if blind := first_few(list(dict.fromkeys(done["method"][done["score"].isna()]))):
        notes.append(f"No validation score for {blind}: the last step and first point stand")
    thin = done[done["selected_on"] < FEW]
    if len(thin := thin[thin["score"].notna()]):
        notes.append(
            f"Selection of {first_few(list(dict.fromkeys(thin['method'])))} rests on as few as "
            f"{thin['selected_on'].min():.0f} validation images"
        )
    return notes


def search_caveats(runs: pd.DataFrame, spaces: Mapping[str, Space]) -> list[str]:
    """Of methods that search other optimiser settings than the rest, and of winners at an edge."""
    notes, edges = [], []
    searched = {m: sorted(p for p in space if p.startswith("train")) for m, space in spaces.items()}
    if all(spaces.values()) and len(set(map(str, searched.values()))) > 1:
        each = "; ".join(f"{m} {', '.join(paths) or 'none'}" for m, paths in searched.items())
        notes.append(f"Unequal tuning of the optimiser, in settings searched: {each}")
    done = runs[runs["chosen"] & (runs["status"] == "done") & (runs["settings"] != "")]
    for method, own in done.groupby("method", sort=False):
        for path, values in spaces[method].items():
            found = Counter(edge_of(json.loads(point)[path], values) for point in own["settings"])
            edge, count = found.most_common(1)[0]
            edges += [f"{method}'s {path} ({edge})"] if edge and count > len(own) / 2 else []
    if edges:
        notes.append(f"A winner lies at the edge of its range, so widen that: {first_few(edges)}")
    return notes
