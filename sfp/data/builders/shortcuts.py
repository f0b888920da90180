"""A shortcut of the user's choice among real images: CelebA's faces, or PACS's pictures."""

import numpy as np
import pandas as pd

from sfp.core.errors import UserError, unknown
from sfp.data.builders import bias, celeba
from sfp.data.builders.built import Built, with_images
from sfp.data.builders.domains import pacs_index
from sfp.data.listing import Listing
from sfp.specs.recipes import Shortcut
from sfp.store.datasets import Meta

VAL_SHARE = 0.15  # of the images that do not test
FEWEST = 12  # images in a group


def build_shortcut(recipe: Shortcut, files: Listing, workers: int) -> Built:
    """Build a task whose test has every group in equal numbers. The other splits are skewed."""
    facts = _pacs_facts(files) if recipe.source == "pacs" else _celeba_facts(files)
    classes = sorted(recipe.pairs)
    attributes = [recipe.pairs[name] for name in classes]
    rng = bias.random_state(recipe.seed)

    groups = _shuffled_groups(facts, classes, attributes, rng)
    lengths = [len(rows) for rows in groups.values()]
    sizes = np.reshape(lengths, (len(classes), len(attributes)))
    test_count = min(recipe.test_per_group, sizes.min() // 3)
    seen_counts = _seen_counts(recipe, available=sizes - test_count)

    parts = []
    for (label, attribute), rows in groups.items():
        one_stratum = np.zeros(seen_counts[label, attribute])
        seen = bias.stratified_split(
            strata=one_stratum,
            val=VAL_SHARE,
            test=0,
            rng=rng,
        )
        split = ["test"] * test_count + list(seen)
        drawn_rows = rows[: len(split)]
        drawn = facts[["file"]].iloc[drawn_rows]
        parts.append(drawn.assign(split=split, label=label, attribute=attribute))
    index = pd.concat(parts, ignore_index=True)

    labels = index["label"].to_numpy()
    is_test = index["split"].to_numpy() == "test"
    index["label"] = bias.noisy_labels(
        labels=labels,
        classes=len(classes),
        noise=recipe.label_noise,
        is_test=is_test,
        rng=rng,
    )
    meta = Meta(
        classes=classes,
        attributes=attributes,
        aligned=list(range(len(classes))),
        fit="crop" if recipe.source == "celeba" else "squash",
        augment="crop",
    )
    return with_images(index, meta, recipe.size, workers)


def _shuffled_groups(
    facts: pd.DataFrame,
    classes: list[str],
    attributes: list[str],
    rng: np.random.RandomState,
) -> dict[tuple[int, int], np.ndarray]:
    """Return the rows of each class and attribute, in a random order."""
    class_of_row = _which_holds(facts, classes)
    attribute_of_row = _which_holds(facts, attributes)
    groups = {}
    for label, class_name in enumerate(classes):
        for attribute, attribute_name in enumerate(attributes):
            in_group = (class_of_row == label) & (attribute_of_row == attribute)
            rows = np.flatnonzero(in_group)
            if len(rows) < FEWEST:
                raise UserError(
                    f"pairs: only {len(rows)} images are '{class_name}' and '{attribute_name}'. "
                    "Choose others."
                )
            groups[label, attribute] = rng.permutation(rows)
    return groups


def _seen_counts(recipe: Shortcut, available: np.ndarray) -> np.ndarray:
    """Return how many images of each group go to training and validation.

    Each class is as large as its scarcest group allows, with the recipe's shares of the groups.
    """
    count = len(available)
    even_share = 1 - 1 / count
    counter_share = even_share if recipe.counter_share == "even" else recipe.counter_share
    is_paired = np.eye(count, dtype=bool)
    paired_share = 1 - counter_share
    unpaired_share = counter_share / (count - 1)
    shares = np.where(is_paired, paired_share, unpaired_share)

    allowed_by_group = available / shares
    allowed_by_scarcest = allowed_by_group.min(axis=1, keepdims=True)
    class_sizes = allowed_by_scarcest.clip(max=recipe.per_class)
    rounding_error = 1e-6
    group_sizes = np.ceil(class_sizes * shares - rounding_error)
    return np.asarray(group_sizes, dtype=int)


def _pacs_facts(files: Listing) -> pd.DataFrame:
    """Return a row for each image: its file, and whether it is of each class and in each style."""
    index, meta = pacs_index(files)
    class_names = np.array(meta.classes)[index["label"]]
    style_names = np.array(meta.envs)[index["env"]]
    is_of_class = pd.get_dummies(class_names)
    is_in_style = pd.get_dummies(style_names)
    return pd.concat([index["file"], is_of_class, is_in_style], axis=1)


def _celeba_facts(files: Listing) -> pd.DataFrame:
    """Return a row for each face that is at hand: its file, and whether it has each attribute."""
    facts = celeba.celeba_attributes(files) > 0
    numbers = facts.index.str[: celeba.NUMBER_LENGTH]
    facts["file"] = numbers.map(celeba.celeba_images(files))
    return facts.dropna().sort_index()


def _which_holds(facts: pd.DataFrame, names: list[str]) -> np.ndarray:
    """Return which of these facts holds for each image, or -1 where none does, or several."""
    plain = facts.drop(columns="file")
    negated = (~plain).add_prefix("not ")
    known = plain.join(negated)
    for name in names:
        if name not in known:
            raise UserError(f"pairs: {unknown('class or attribute', name, known)}")
    holds = known[names].to_numpy()
    just_one_holds = holds.sum(axis=1) == 1
    return np.where(just_one_holds, holds.argmax(axis=1), -1)
