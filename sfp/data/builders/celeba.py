"""CelebA (Liu et al. 2015), as blond hair against gender, and our subset of it."""

import io
import posixpath
import re

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, listing
from sfp.core.files import decode
from sfp.data.builders import bias
from sfp.data.builders.built import (
    Built,
    count_caveats,
    files_named,
    group_counts,
    two_by_two,
    with_images,
)
from sfp.data.listing import File, Listing
from sfp.data.sources import catalog
from sfp.specs.recipes import Celeba, CelebaSubset
from sfp.store.datasets import SPLITS, Meta

# By split, then by 2 x label + attribute.
PUBLISHED = [
    [71629, 66874, 22880, 1387],  # train
    [8535, 8276, 2874, 182],  # val
    [9767, 7535, 2480, 180],  # test
]
NUMBER_LENGTH = 6  # an image is known by the digits of its name, whether it is a JPEG or a PNG


def build_celeba(recipe: Celeba, files: Listing, workers: int) -> Built:
    """Build all of CelebA with its official split, or a subset with a new one."""
    index = celeba_index(files)
    images = celeba_images(files)
    if isinstance(recipe, CelebaSubset):
        index = _subset(index, images, recipe)
        caveats = [f"A subset of CelebA: {len(index):,} faces, split anew"]
    else:
        caveats = count_caveats("CelebA", group_counts(index), PUBLISHED)
    numbers = index["name"].str[:NUMBER_LENGTH]
    index["file"] = files_named(numbers, images, "CelebA")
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


def _subset(index: pd.DataFrame, images: dict[str, File], recipe: CelebaSubset) -> pd.DataFrame:
    """Draw from the images at hand, and split by group: the official test has few blond men."""
    rng = bias.random_state(recipe.seed)
    numbers = index["name"].str[:NUMBER_LENGTH]
    at_hand = np.flatnonzero(numbers.isin(images))
    drawn = rng.permutation(at_hand)[: recipe.images]
    subset = index.iloc[np.sort(drawn)]
    split = bias.stratified_split(
        two_by_two(subset),
        val=0.1,
        test=0.3,
        rng=rng,
    )
    return subset.assign(split=split)


def celeba_attributes(files: Listing) -> pd.DataFrame:
    """Return the 40 attributes of each image, by its name. A positive number is a yes."""
    file = files.one(catalog.CELEBA_ATTRIBUTES)
    facts = _read_list(file)
    has_our_columns = "Blond_Hair" in facts and "Male" in facts
    if not has_our_columns or not facts["Male"].isin([-1, 0, 1]).all():
        raise UserError(f"{file} is cut short, or lacks Blond_Hair or Male. Get it again.")
    return facts


def celeba_images(files: Listing) -> dict[str, File]:
    """Return the aligned images, by their six digits."""
    aligned = files.find(rf"img_align_celeba[^/]*/{catalog.CELEBA_IMAGES}")
    found = aligned or files.find(catalog.CELEBA_IMAGES)
    by_number = {}
    for path, file in found.items():
        number = posixpath.basename(path)[:NUMBER_LENGTH]
        by_number[number] = file
    return by_number


def celeba_index(files: Listing) -> pd.DataFrame:
    """Return each image's `name`, `split`, `label` and `attribute`."""
    facts = celeba_attributes(files)
    partition = files.one(catalog.CELEBA_PARTITION)
    # Joined by file name, since the two lists need not be in one order.
    listed_splits = _read_list(partition).iloc[:, 0]
    split = listed_splits.reindex(facts.index)
    is_placed = split.isin([0, 1, 2])
    unplaced = list(split.index[~is_placed])
    if unplaced:
        raise UserError(
            f"{partition} gives no split for these images. Get it again:{listing(unplaced)}"
        )
    columns = {
        "name": facts.index,
        "split": np.array(SPLITS)[split.astype(int)],
        "label": (facts["Blond_Hair"] > 0).astype(int),
        "attribute": (facts["Male"] > 0).astype(int),
    }
    return pd.DataFrame(columns).sort_index().reset_index(drop=True)


def _read_list(file: File) -> pd.DataFrame:
    """Read one of the two lists, by file name: as a CSV, or in the official layout.

    That has spaces between its columns, and either no header, or a count of the images and then a
    header that leaves the file column out.
    """
    text = decode(file.read()) or ""
    spaced = text.replace(",", " ").replace(";", " ")
    lines = spaced.strip().splitlines()
    try:
        if lines[0].strip().isdigit():
            del lines[0]
        starts_with_an_image = re.match(r"\s*\d+\.\w+", lines[0])
        table = pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=r"\s+",
            header=None if starts_with_an_image else 0,
            index_col=0,
        )
    except (ValueError, IndexError) as error:
        raise UserError(f"{file} is not a CelebA list ({error}). Get it again.") from None
    return table.rename_axis(None)
