"""PACS and OfficeHome, whose images lie in domain/class folders, and our PACS-skew."""

import re

import numpy as np
import pandas as pd

from sfp.core.errors import UserError
from sfp.data.builders import bias
from sfp.data.builders.built import Built, count_caveats, with_images
from sfp.data.listing import Listing
from sfp.data.sources import catalog
from sfp.specs.recipes import Domains
from sfp.store.datasets import Meta

# The published number of images in each domain.
PACS = {
    "art_painting": 2048,
    "cartoon": 2344,
    "photo": 1670,
    "sketch": 3929,
}
OFFICE_HOME = {
    "Art": 2427,
    "Clipart": 4365,
    "Product": 4439,
    "Real_World": 4357,
}
VAL_SHARE = 0.2  # of each domain, as in DomainBed

# PACS-skew pairs these classes with PACS's domains, in order. It takes so many from each cell:
SKEW_CLASSES = ["dog", "elephant", "giraffe", "horse"]
SKEW_TEST = 40
SKEW_VAL = 20
SKEW_TRAIN_IF_PAIRED = 320
SKEW_TRAIN_OTHERWISE = 8


def build_domains(recipe: Domains, files: Listing, workers: int) -> Built:
    """Build PACS, OfficeHome or PACS-skew."""
    rng = bias.random_state(recipe.seed)
    is_office_home = recipe.builder == "office_home"
    index, meta = office_home_index(files) if is_office_home else pacs_index(files)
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
        index["split"] = bias.stratified_split(
            strata=domains,
            val=VAL_SHARE,
            test=recipe.test_share or 0,
            rng=rng,
        )
    return with_images(index, meta, recipe.size, workers)


def pacs_index(files: Listing) -> tuple[pd.DataFrame, Meta]:
    """Return each PACS image's `env`, `class`, `label` and `file`, and the names of the numbers."""
    return _domain_index(
        title="PACS",
        files=files,
        pattern=catalog.PACS_IMAGES,
        published=PACS,
    )


def office_home_index(files: Listing) -> tuple[pd.DataFrame, Meta]:
    """Do for OfficeHome as `pacs_index` does."""
    return _domain_index(
        title="OfficeHome",
        files=files,
        pattern=catalog.OFFICE_HOME_IMAGES,
        published=OFFICE_HOME,
    )


def _domain_index(
    title: str,
    files: Listing,
    pattern: str,
    published: dict[str, int],
) -> tuple[pd.DataFrame, Meta]:
    """Index the files that match `pattern`. `published` has the size of each domain."""
    env_numbers = {_bare(name): number for number, name in enumerate(published)}
    file_of = {}
    for path, file in files.find(pattern).items():
        domain, class_name, name = path.split("/")
        env = env_numbers[_bare(domain)]
        file_of[env, class_name, name] = file
    rows = [(*key, file_of[key]) for key in sorted(file_of)]
    index = pd.DataFrame(rows, columns=["env", "class", "name", "file"])

    # Classes are numbered over all domains at once, so that a missing folder shifts no label.
    # Bed and bed are one class.
    spellings = index["class"].groupby(index["class"].str.casefold())
    one_spelling = spellings.transform("min")
    index["label"], classes = pd.factorize(one_spelling, sort=True)

    counts = np.bincount(index["env"], minlength=len(published)).tolist()
    meta = Meta(
        classes=list(classes),
        envs=list(published),
        augment="domainbed",
        caveats=count_caveats(title, counts, list(published.values())),
    )
    return index, meta


def _bare(domain: str) -> str:
    """Return a form that is equal for Real World and Real_World."""
    return re.sub(r"[ _]", "", domain.lower())


def _skewed(pacs: pd.DataFrame, rng: np.random.RandomState) -> pd.DataFrame:
    """Draw PACS-skew: even test and validation sets, and training where style tells the class."""
    parts = []
    for label, name in enumerate(SKEW_CLASSES):
        of_class = pacs[pacs["class"] == name]
        for style, domain in enumerate(PACS):
            cell = of_class[of_class["env"] == style]
            if len(cell) < 4:
                raise UserError(f"PACS has only {len(cell)} images in {domain}/{name}. Get it anew")
            split = _splits_of_cell(len(cell), is_paired=style == label)
            rows = rng.permutation(len(cell))[: len(split)]
            drawn = cell[["file"]].iloc[rows]
            parts.append(drawn.assign(split=split, label=label, attribute=style))
    return pd.concat(parts, ignore_index=True)


def _splits_of_cell(size: int, is_paired: bool) -> list[str]:
    """Return the split of each image that is drawn from a cell, which may be small."""
    quarter = size // 4
    test = ["test"] * min(SKEW_TEST, quarter)
    val = ["val"] * min(SKEW_VAL, quarter)
    train_count = SKEW_TRAIN_IF_PAIRED if is_paired else min(SKEW_TRAIN_OTHERWISE, quarter)
    train = ["train"] * train_count
    return (test + val + train)[:size]
