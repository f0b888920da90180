"""A shortcut of the user's choice among real images: CelebA's faces, or PACS's pictures."""

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, unknown
from sfp.data.builders import bias, photos
from sfp.data.builders.digits import Built
from sfp.data.listing import Listing
from sfp.specs.recipes import Shortcut
from sfp.store.datasets import Meta

VALIDATION = 0.15  # of the images that do not test
FEWEST = 12  # images in a group


def build_shortcut(recipe: Shortcut, files: Listing, workers: int) -> Built:
    """The test has every group in equal numbers. Validation is as skewed as training."""
    facts = _pacs_facts(files) if recipe.source == "pacs" else _celeba_facts(files)
    classes, rng = sorted(recipe.pairs), bias.random_state(recipe.seed)
    attributes = [recipe.pairs[name] for name in classes]
    labels, seconds = _numbered(facts, classes), _numbered(facts, attributes)
    groups = {
        (label, second): rng.permutation(np.flatnonzero((labels == label) & (seconds == second)))
        for label, second in np.ndindex(len(classes), len(classes))
    }
    sizes = np.reshape(list(map(len, groups.values())), (len(classes), -1))
    for label, second in np.argwhere(sizes < FEWEST):
        pair = f"'{classes[label]}' and '{attributes[second]}'"
        raise UserError(f"pairs: only {sizes[label, second]} images are {pair}. Choose others.")

    rare = 1 - 1 / len(classes) if recipe.counter_share == "even" else recipe.counter_share
    shares = np.where(np.eye(len(classes)), 1 - rare, rare / (len(classes) - 1))
    tested = min(recipe.test_per_group, sizes.min() // 3)
    per_class = ((sizes - tested) / shares).min(1, keepdims=True).clip(max=recipe.per_class)
    counts, parts = np.ceil(per_class * shares - 1e-6).astype(int), []
    for (label, second), rows in groups.items():
        seen = bias.stratified_split(np.zeros(counts[label, second]), VALIDATION, 0, rng)
        drawn = facts[["file"]].iloc[rows[: tested + len(seen)]]
        parts.append(drawn.assign(split=["test"] * tested + [*seen], label=label, attribute=second))
    index = pd.concat(parts, ignore_index=True)
    wrong = (rng.rand(len(index)) < recipe.label_noise) & (index["split"] != "test")
    index["label"] += wrong * rng.randint(1, len(classes), len(index))
    index["label"] %= len(classes)
    meta = Meta(
        classes=classes,
        attributes=attributes,
        aligned=list(range(len(classes))),
        fit="crop" if recipe.source == "celeba" else "squash",
        augment="crop",
    )
    return photos.with_images(index, meta, recipe.size, workers)


def _pacs_facts(files: Listing) -> pd.DataFrame:
    """A row for each image: its file, and whether it is of each class and in each style."""
    index, meta = photos.domain_index(files, is_pacs=True)
    named = [np.array(meta.classes)[index["label"]], np.array(meta.envs)[index["env"]]]
    return pd.concat([index["file"], *map(pd.get_dummies, named)], axis=1)


def _celeba_facts(files: Listing) -> pd.DataFrame:
    facts, images = photos.celeba_attributes(files), photos.celeba_images(files)
    return (facts > 0).assign(file=facts.index.str[:6].map(images)).dropna().sort_index()


def _numbered(facts: pd.DataFrame, names: list[str]) -> np.ndarray:
    """Which of these holds for each image; -1 where none does, or several."""
    known = facts.drop(columns="file")
    known = known.join((~known).add_prefix("not "))
    for name in set(names) - set(known):
        raise UserError(f"pairs: {unknown('class or attribute', name, known)}")
    holds = known[names].to_numpy()
    return np.where(holds.sum(1) == 1, holds.argmax(1), -1)
