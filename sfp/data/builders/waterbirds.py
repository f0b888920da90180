"""Waterbirds (Sagawa et al. 2020): land birds and water birds, pasted on land and on water."""

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, listing
from sfp.data.builders.built import Built, count_caveats, files_named, group_counts, with_images
from sfp.data.listing import File, Listing
from sfp.data.sources import catalog
from sfp.data.tables import read_table
from sfp.specs.recipes import Waterbirds
from sfp.store.datasets import SPLITS, Meta

# By split, then by 2 x label + attribute.
PUBLISHED = [
    [3498, 184, 56, 1057],  # train
    [467, 466, 133, 133],  # val
    [2255, 2255, 642, 642],  # test
]
HEADINGS = {
    "name": "img_filename",
    "label": "y",
    "attribute": "place",
    "split": "split",
}
ALLOWED = {"label": ["0", "1"], "attribute": ["0", "1"], "split": ["0", "1", "2"]}


def build_waterbirds(recipe: Waterbirds, files: Listing, workers: int) -> Built:
    """Build Waterbirds with its official labels and split."""
    index = waterbirds_index(files.one(catalog.WATERBIRDS_METADATA))
    images = files.find(catalog.WATERBIRDS_IMAGES)
    index["file"] = files_named(index["name"], images, "Waterbirds")
    meta = Meta(
        classes=["landbird", "waterbird"],
        attributes=["land", "water"],
        aligned=[0, 1],
        crop=224 / 256,
        input_size=recipe.input_size,
        augment="crop",
        caveats=count_caveats("Waterbirds", group_counts(index), PUBLISHED),
    )
    return with_images(index, meta, recipe.size, workers)


def waterbirds_index(metadata: File) -> pd.DataFrame:
    """Return each image's `name`, `label`, `attribute` and `split`, from metadata.csv."""
    needed = HEADINGS.values()
    table = read_table(metadata, lambda headings: set(needed) <= set(headings))
    if table is None:
        raise UserError(f"{metadata} has no header with the columns {', '.join(needed)}.")
    columns = {role: table.column(name) for role, name in HEADINGS.items()}
    index = pd.DataFrame(columns)

    is_valid = index[list(ALLOWED)].isin(ALLOWED).all(axis=1)
    if not is_valid.all():
        invalid_rows = np.flatnonzero(~is_valid)
        lines = [f"line {table.lines[row][0]}" for row in invalid_rows]
        raise UserError(
            f"{metadata}: y and place must be 0 or 1, and split 0, 1 or 2:{listing(lines)}"
        )
    index = index.astype(dict.fromkeys(ALLOWED, int))
    index["split"] = np.array(SPLITS)[index["split"]]
    return index
