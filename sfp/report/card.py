"""A dataset's card: what it holds, how biased it is, and whether its splits overlap."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.core.files import new_folder, write_atomic, write_json
from sfp.planning.plan import Plan
from sfp.report import notes
from sfp.report.figures.canvas import STAND_IN, Canvas
from sfp.report.figures.samples import draw_samples
from sfp.report.figures.theme import themed
from sfp.report.groupings import expected_groups, group_names
from sfp.report.tables.formats import to_markdown
from sfp.report.units import identical_rows
from sfp.specs.figure import Layout
from sfp.specs.style import Style
from sfp.store.datasets import SPLITS, Dataset, load_dataset

FORMAT = 1
MOST_LEAKS_LISTED = 50
MOST_COPIES_LISTED = 8  # of one image


@dataclass(frozen=True)
class Card:
    """What card.json holds."""

    notes: list[str]  # sentences, of which the last says whether any images overlap
    leaks: int  # images that are in more than one split, or else in more than one domain
    tables: dict[str, list[dict[str, object]]]  # the rows of each, by its title


def write_card(plan: Plan, name: str) -> None:
    """Write card.json, card.md and samples.png for the dataset in results/data/NAME."""
    folder = plan.results / "data" / name
    out = plan.results / "cards" / name
    data = load_dataset(folder)
    identical = identical_rows(data, plan.results)
    card = describe(data, identical)
    if card.leaks:
        overlap = card.notes[-1]
        details = out / "card.md"
        print(f"warning: {folder}: {overlap} See {details}")
    with new_folder(out) as scratch:
        record = {"format": FORMAT, **asdict(card)}
        markdown = _as_markdown(card, folder.name)
        write_json(scratch / "card.json", record)
        write_atomic(scratch / "card.md", markdown)
        _draw_samples(data, scratch / "samples.png")


def _draw_samples(data: Dataset, path: Path) -> None:
    style = Style()
    with themed(style):
        canvas = Canvas(style, Layout())
        draw_samples(canvas, {data.folder.name: data}, by="env")
        if notes.is_stand_in(data.meta.caveats):
            canvas.stamp([STAND_IN])
        canvas.save(path)


def describe(data: Dataset, identical: list[list[int]]) -> Card:
    """Describe a dataset. `identical` lists the sets of rows that have the same pixels."""
    across_splits = _spanning(identical, data, "split")
    across_domains = _spanning(identical, data, "env")

    tables = _count_tables(data)
    if data.has_side().any():
        tables["Measured bias"] = _bias_table(data)
    if across_splits:
        tables["Identical images in different splits"] = _leak_table(across_splits, data)

    leaks = len(across_splits or across_domains)
    overlap = "No image is in more than one split or domain."
    if leaks:
        part = "split" if across_splits else "domain"
        overlap = f"{leaks} images are in more than one {part}, which flatters held-out accuracy."

    rows = {title: table.to_dict("records") for title, table in tables.items()}
    sentences = [*_facts(data), overlap]
    return Card(notes=sentences, leaks=leaks, tables=rows)


def _facts(data: Dataset) -> list[str]:
    """Say how large the dataset is, which one it is, and what is known to be odd about it."""
    meta = data.meta
    count, channels, side, _ = data.images.shape
    size = f"{count:,} images of {side} x {side} pixels"
    class_count = len(meta.classes)
    digest = meta.digest[:12]
    contents = f"{size} and {channels} channels; {class_count} classes"
    facts = [f"{contents}; digest {digest}."]
    if meta.fingerprint:
        facts.append(f"Fingerprint of its raw files: {meta.fingerprint}.")
    for caveat in meta.caveats:
        facts.append(f"{caveat}.")
    return facts


def _spanning(
    identical: list[list[int]],
    data: Dataset,
    column: str,
) -> list[list[int]]:
    """Return the sets of identical rows that differ in a column of the index."""
    if column not in data.index:
        return []
    values = data.index[column].to_numpy()
    spanning = []
    for rows in identical:
        distinct = set(values[rows])
        if len(distinct) > 1:
            spanning.append(rows)
    return spanning


def _count_tables(data: Dataset) -> dict[str, pd.DataFrame]:
    """Count each split's images: in all, by environment and by group."""
    tables = {}
    for by, names in expected_groups(data.index, data.meta).items():
        if by not in ("all", "env", "group"):
            continue
        groups = group_names(data.index, data, by)
        counts = pd.crosstab(groups, data.index["split"])
        counts = counts.reindex(index=names, columns=list(SPLITS), fill_value=0)
        if by == "all":
            tables["Images by split"] = counts.rename_axis("images").reset_index()
        else:
            tables[f"Images by {by}"] = counts.rename_axis(by).reset_index()
    return tables


def _bias_table(data: Dataset) -> pd.DataFrame:
    """Measure how often an image has its class's attribute, in each split and environment.

    The bias coefficient b solves: that share = b + (1 - b) / number of attributes.
    """
    attribute_of_class = np.array(data.meta.aligned)
    expected = attribute_of_class[data.column("label")]
    is_aligned = data.column("attribute") == expected
    images = data.index.assign(aligned=is_aligned)
    images = images[data.has_attribute()]
    keys = ["split"]
    if "env" in images:
        env_names = np.array(data.meta.envs, dtype=object)
        images["env"] = env_names[images["env"]]
        keys.append("env")

    shares = images.groupby(keys)["aligned"].mean()
    chance = 1 / len(data.meta.attributes)
    coefficients = (shares - chance) / max(1 - chance, 1e-9)
    columns = {
        "with their class's attribute (%)": (100 * shares).round(1),
        "bias coefficient": coefficients.round(3),
    }
    return pd.DataFrame(columns).reset_index()


def _leak_table(leaks: list[list[int]], data: Dataset) -> pd.DataFrame:
    """List the first sets of identical images, with the split of each copy."""
    splits = data.index["split"]
    lines = []
    for rows in leaks[:MOST_LEAKS_LISTED]:
        listed = rows[:MOST_COPIES_LISTED]
        copies = [f"{row} ({splits[row]})" for row in listed]
        lines.append(", ".join(copies))
    return pd.DataFrame({"rows of index.csv": lines})


def _as_markdown(card: Card, name: str) -> str:
    parts = [f"# {name}\n"]
    parts += [f"{note}\n" for note in card.notes]
    parts.append("![Samples](samples.png)\n")
    for title, rows in card.tables.items():
        parts.append(f"## {title}\n")
        table = pd.DataFrame(rows)
        parts.append(to_markdown(table, notes=[]))
    return "\n".join(parts)
