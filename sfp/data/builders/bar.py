"""BAR (Nam et al. 2020): six actions, which training shows only in their usual places."""

import pandas as pd

from sfp.data.builders import bias
from sfp.data.builders.built import Built, count_caveats, with_images
from sfp.data.listing import Listing
from sfp.data.sources import catalog
from sfp.specs.recipes import Bar
from sfp.store.datasets import Meta

PUBLISHED = [1941, 654]  # training and test images
VAL_SHARE = 0.15  # of training, since BAR has no validation split
SPLIT_AND_ACTION = r"(?P<split>\w+)/(?P<action>.+)_"  # as in train/pole vaulting_12.jpg


def build_bar(recipe: Bar, files: Listing, workers: int) -> Built:
    """Build BAR with its official test."""
    found = files.find(catalog.BAR_IMAGES)
    paths = sorted(found)
    lower_case_paths = pd.Series(paths).str.lower()
    parts = lower_case_paths.str.extract(SPLIT_AND_ACTION)
    actions = parts["action"].str.replace("_", " ")
    labels, classes = pd.factorize(actions, sort=True)

    split = parts["split"].to_numpy(dtype=object, copy=True)
    is_train = split == "train"
    train_count = int(is_train.sum())
    test_count = len(split) - train_count
    rng = bias.random_state(recipe.seed)
    split[is_train] = bias.stratified_split(
        strata=labels[is_train],
        val=VAL_SHARE,
        test=0,
        rng=rng,
    )

    index = pd.DataFrame({"split": split, "label": labels})
    index["file"] = [found[path] for path in paths]
    caveats = count_caveats("BAR", [train_count, test_count], PUBLISHED)
    meta = Meta(classes=list(classes), augment="crop", caveats=caveats)
    return with_images(index, meta, recipe.size, workers)
