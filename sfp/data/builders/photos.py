"""PACS, PACS-skew, OfficeHome, Waterbirds, CelebA and BAR."""

import io
from functools import partial

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, listing
from sfp.core.files import decode
from sfp.data.builders import bias
from sfp.data.builders.built import count_caveats
from sfp.data.builders.digits import Built
from sfp.data.images import load_all, load_square
from sfp.data.listing import File, Listing
from sfp.data.sources import catalog
from sfp.data.tables import read_table
from sfp.specs.recipes import Bar, Celeba, CelebaSubset, Domains, Waterbirds
from sfp.store.datasets import SPLITS, Meta

PACS = {"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929}
OFFICE_HOME = {"Art": 2427, "Clipart": 4365, "Product": 4439, "Real_World": 4357}
SKEW_CLASSES = ["dog", "elephant", "giraffe", "horse"]  # paired with PACS's domains, in order
# By split, then by 2 x label + attribute.
WATERBIRDS = [[3498, 184, 56, 1057], [467, 466, 133, 133], [2255, 2255, 642, 642]]
CELEBA = [[71629, 66874, 22880, 1387], [8535, 8276, 2874, 182], [9767, 7535, 2480, 180]]


def domain_index(files: Listing, is_pacs: bool) -> tuple[pd.DataFrame, Meta]:
    """Classes are numbered over all domains at once, so a missing folder shifts no label."""
    published = PACS if is_pacs else OFFICE_HOME
    numbers = {name.lower().replace("_", ""): number for number, name in enumerate(published)}
    found = files.find(catalog.PACS_IMAGES if is_pacs else catalog.OFFICE_HOME_IMAGES)
    records = {}
    for path, file in found.items():
        domain, label, name = path.split("/")
        records[numbers[domain.lower().replace("_", "").replace(" ", "")], label, name] = file
    rows = [(*key, records[key]) for key in sorted(records)]
    index = pd.DataFrame(rows, columns=["env", "class", "name", "file"])
    spellings = index.groupby(index["class"].str.casefold())["class"].transform("min")
    index["label"], classes = pd.factorize(spellings, sort=True)  # Bed and bed are one class
    counts = np.bincount(index["env"], minlength=len(published)).tolist()
    caveats = count_caveats("PACS" if is_pacs else "OfficeHome", counts, list(published.values()))
    meta = Meta(classes=list(classes), envs=list(published), augment="domainbed", caveats=caveats)
    return index, meta


def build_domains(recipe: Domains, files: Listing, workers: int) -> Built:
    rng = bias.random_state(recipe.seed)
    index, meta = domain_index(files, is_pacs=recipe.builder != "office_home")
    if recipe.builder == "pacs_skew":
        index = _skewed(index, rng)
        meta = Meta(
            classes=SKEW_CLASSES,
            attributes=list(PACS),
            aligned=[0, 1, 2, 3],
            augment="crop",
            caveats=meta.caveats,
        )
    else:
        domains = index["env"].to_numpy()
        index["split"] = bias.stratified_split(domains, 0.2, recipe.test_share or 0, rng)
    return with_images(index, meta, recipe.size, workers)


def _skewed(pacs: pd.DataFrame, rng: np.random.RandomState) -> pd.DataFrame:
    """From each cell, 40 test and 20 validation images; then 320 to train on if paired, else 8."""
    cells = []
    for label, name in enumerate(SKEW_CLASSES):
        for style, domain in enumerate(PACS):
            cell = pacs[(pacs["class"] == name) & (pacs["env"] == style)]
            if len(cell) < 4:
                raise UserError(f"PACS has only {len(cell)} images in {domain}/{name}. Get it anew")
            quarter = len(cell) // 4
            split = ["test"] * min(40, quarter) + ["val"] * min(20, quarter)
            split += ["train"] * (320 if style == label else min(8, quarter))
            drawn = cell[["file"]].iloc[rng.permutation(len(cell))[: len(split)]]
            cells.append(drawn.assign(split=split[: len(drawn)], label=label, attribute=style))
    return pd.concat(cells, ignore_index=True)


def waterbirds_index(metadata: File) -> pd.DataFrame:
    columns = {"name": "img_filename", "label": "y", "attribute": "place", "split": "split"}
    if not (table := read_table(metadata, lambda found: set(columns.values()) <= set(found))):
        raise UserError(f"{metadata} has no header with the columns {', '.join(columns.values())}.")
    index = pd.DataFrame({role: table.column(name) for role, name in columns.items()})
    allowed = {"label": ["0", "1"], "attribute": ["0", "1"], "split": ["0", "1", "2"]}
    if len(bad := np.flatnonzero(~index[list(allowed)].isin(allowed).all(axis=1))):
        lines = listing([f"line {table.lines[row][0]}" for row in bad])
        raise UserError(f"{metadata}: y and place must be 0 or 1, and split 0, 1 or 2:{lines}")
    index = index.astype(dict.fromkeys(allowed, int))
    return index.assign(split=np.array(SPLITS)[index["split"]])


def build_waterbirds(recipe: Waterbirds, files: Listing, workers: int) -> Built:
    index = waterbirds_index(files.one(r"metadata\.csv"))
    index["file"] = _join(index["name"], files.find(catalog.WATERBIRDS_IMAGES), "Waterbirds")
    meta = Meta(
        classes=["landbird", "waterbird"],
        attributes=["land", "water"],
        aligned=[0, 1],
        crop=224 / 256,
        input_size=recipe.input_size,
        augment="crop",
        caveats=count_caveats("Waterbirds", group_counts(index), WATERBIRDS),
    )
    return with_images(index, meta, recipe.size, workers)


def celeba_attributes(files: Listing) -> pd.DataFrame:
    file = files.one(catalog.CELEBA_ATTRIBUTES)
    facts = _celeba_list(file)
    if not {"Blond_Hair", "Male"} <= set(facts) or not facts["Male"].isin([-1, 0, 1]).all():
        raise UserError(f"{file} is cut short, or lacks Blond_Hair or Male. Get it again.")
    return facts


def celeba_images(files: Listing) -> dict[str, File]:
    """By their six digits."""
    aligned = files.find(rf"img_align_celeba[^/]*/{catalog.CELEBA_IMAGES}")
    found = aligned or files.find(catalog.CELEBA_IMAGES)
    return {path.split("/")[-1][:6]: file for path, file in found.items()}


def celeba_index(files: Listing) -> pd.DataFrame:
    """Joined by file name: the two lists need not be in one order."""
    facts, partition = celeba_attributes(files), files.one(catalog.CELEBA_PARTITION)
    split = _celeba_list(partition).iloc[:, 0].reindex(facts.index)
    if not split.isin([0, 1, 2]).all():
        names = listing(list(split.index[~split.isin([0, 1, 2])]))
        raise UserError(f"{partition} gives no split for these images. Get it again:{names}")
    columns = {
        "name": facts.index,
        "split": np.array(SPLITS)[split.astype(int)],
        "label": (facts["Blond_Hair"] > 0).astype(int),
        "attribute": (facts["Male"] > 0).astype(int),
    }
    return pd.DataFrame(columns).sort_index().reset_index(drop=True)


def _celeba_list(file: File) -> pd.DataFrame:
    """The official layout (a count line, an unnamed file column, or no header), or a CSV."""
    text = decode(file.read()) or ""
    lines = text.replace(",", " ").replace(";", " ").strip().splitlines() or [""]
    lines = lines[1:] if lines[0].strip().isdigit() else lines
    try:
        header = None if lines[0].split()[0][0].isdigit() and "." in lines[0] else 0
        table = pd.read_csv(io.StringIO("\n".join(lines)), sep=r"\s+", header=header, index_col=0)
    except (ValueError, IndexError) as error:
        raise UserError(f"{file} is not a CelebA list ({error}). Get it again.") from None
    return table.rename_axis(None)


def build_celeba(recipe: Celeba, files: Listing, workers: int) -> Built:
    index, by_number = celeba_index(files), celeba_images(files)
    if isinstance(recipe, CelebaSubset):  # split anew: the official test would hold few blond men
        rng = bias.random_state(recipe.seed)
        present = np.flatnonzero(index["name"].str[:6].isin(by_number))
        index = index.iloc[np.sort(rng.permutation(present)[: recipe.images])]
        groups = (2 * index["label"] + index["attribute"]).to_numpy()
        index = index.assign(split=bias.stratified_split(groups, 0.1, 0.3, rng))
        caveats = [f"A subset of CelebA: {len(index):,} faces, split anew"]
    else:
        caveats = count_caveats("CelebA", group_counts(index), CELEBA)
    index["file"] = _join(index["name"].str[:6], by_number, "CelebA")
    meta = Meta(
        classes=["dark", "blond"],
        attributes=["female", "male"],
        aligned=[1, 0],
        fit="crop",
        input_size=recipe.input_size,
        augment="crop",
        caveats=caveats,
    )
    return with_images(index, meta, recipe.size, workers)


def build_bar(recipe: Bar, files: Listing, workers: int) -> Built:
    """The class is the file's name up to its last underscore. Validation comes from training."""
    found = dict(sorted(files.find(catalog.BAR_IMAGES).items()))
    parts = pd.Series(list(found)).str.lower().str.extract(r"(\w+)/(.+)_")
    labels, classes = pd.factorize(parts[1].str.replace("_", " "), sort=True)
    split = parts[0].to_numpy(dtype=object, copy=True)
    train = split == "train"
    caveats = count_caveats("BAR", [int(train.sum()), int((~train).sum())], [1941, 654])
    split[train] = bias.stratified_split(labels[train], 0.15, 0, bias.random_state(recipe.seed))
    index = pd.DataFrame({"split": split, "label": labels, "file": list(found.values())})
    meta = Meta(classes=list(classes), augment="crop", caveats=caveats)
    return with_images(index, meta, recipe.size, workers)


def group_counts(index: pd.DataFrame) -> list[list[int]]:
    groups = 2 * index["label"] + index["attribute"]
    return [np.bincount(groups[index["split"] == name], minlength=4).tolist() for name in SPLITS]


def _join(names: pd.Series, found: dict[str, File], dataset: str) -> list[File]:
    if missing := [name for name in names if name not in found]:
        raise UserError(f"{dataset} lists images that are absent. Get it again:{listing(missing)}")
    return [found[name] for name in names]


def with_images(index: pd.DataFrame, meta: Meta, size: int, workers: int) -> Built:
    load = partial(load_square, size=size, fit=meta.fit)
    index = index.assign(path=[file.name for file in index["file"]])
    return load_all(load, list(index["file"]), workers), index, meta
