"""Holding out validation and test images, where the source does not."""

import numpy as np
import pandas as pd

from sfp.data.builders.bias import random_state, stratified_split
from sfp.data.packing.copies import joined, picture_numbers
from sfp.data.packing.decoding import Survey, survey
from sfp.data.packing.reading import Labelled, Reading, loosely, numbered_names

HELD_OUT = 0.15  # the share of each of validation and test


def split_as_packed(source: Labelled, reading: Reading, seed: int = 0) -> pd.DataFrame:
    """Return the `split` that `sfp pack --seed SEED` gives each row of the reading, and its `unit`.

    Copies of a picture share a unit, as do a subject's images. Every image is decoded, so under
    --skip-bad-images the bad ones leave the reading.
    """
    return complete_split(reading, survey(source, reading), seed)


def needs_drawing(images: pd.DataFrame) -> bool:
    """Return whether the source leaves any of the split to us."""
    if "split" not in images:
        return True
    given = set(images["split"])
    return "train" in given and "val" not in given


def complete_split(reading: Reading, found: Survey, seed: int) -> pd.DataFrame:
    """Return each image's `split`, `picture` and `unit`. No unit is parted by a split we draw."""
    images = reading.images
    rows = np.arange(len(images))
    subjects = images["subject"].to_numpy() if "subject" in images else rows
    if found.sketches:
        pictures = picture_numbers(found.sketches)
    else:  # the source gives the whole split, so equal files are all that is looked for
        pictures, _ = pd.factorize(pd.Series(found.digests))
    # P7 and p7 are probably one patient, and to keep them together does no harm.
    likely_subjects = np.array([loosely(str(subject)) for subject in subjects])
    units = joined(likely_subjects, pictures)

    if needs_drawing(images):
        split = _drawn_split(reading, subjects, units, seed)
    else:
        split = images["split"].to_numpy(dtype=object, copy=True)

    parted_subjects = _count_parted(split, subjects)
    if parted_subjects:
        reading.caveats.append(
            f"{parted_subjects:,} subjects are in two splits, which flatters accuracy"
        )
    return pd.DataFrame({"split": split, "picture": pictures, "unit": units})


def _drawn_split(
    reading: Reading,
    subjects: np.ndarray,
    units: np.ndarray,
    seed: int,
) -> np.ndarray:
    """Hold out a share of each class, environment and attribute."""
    images = reading.images
    if "split" in images:
        reading.notes.append(f"no validation rows, so {HELD_OUT:.0%} of training is held out")
        split = images["split"].to_numpy(dtype=object, copy=True)
        test_share = 0.0
    else:
        reading.notes.append(f"no split is given, so {HELD_OUT:.0%} each are held out at random")
        split = np.full(len(images), "train", dtype=object)
        test_share = HELD_OUT

    numbers, _ = numbered_names(images)
    by_stratum = numbers.groupby(list(numbers))
    strata = by_stratum.ngroup().to_numpy()
    pool = np.flatnonzero(split == "train")

    # A draw by subjects stands unless it parts copies. So a stored dataset that had no leak is
    # packed again with the same split, and keeps its runs.
    drawn = _draw(
        keys=subjects[pool],
        strata=strata[pool],
        test_share=test_share,
        seed=seed,
    )
    if _count_parted(drawn, units[pool]):
        drawn = _draw(
            keys=units[pool],
            strata=strata[pool],
            test_share=test_share,
            seed=seed,
        )
        reading.notes.append("some images are copies of others, and stay in one split with them")
    split[pool] = drawn
    return split


def _draw(keys: np.ndarray, strata: np.ndarray, test_share: float, seed: int) -> np.ndarray:
    """Split the rows so that equal keys stay together. A key's first row gives its stratum."""
    numbers, _ = pd.factorize(keys)
    _, first_rows = np.unique(numbers, return_index=True)
    split_of_key = stratified_split(
        strata=strata[first_rows],
        val=HELD_OUT,
        test=test_share,
        rng=random_state(seed),
    )
    return np.asarray(split_of_key[numbers])


def _count_parted(split: np.ndarray, keys: np.ndarray) -> int:
    """Count the keys that occur in more than one split."""
    splits_of_key = pd.Series(split).groupby(keys).nunique()
    return int((splits_of_key > 1).sum())
