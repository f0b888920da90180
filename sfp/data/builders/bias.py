"""Splits, environments and spurious attributes of the synthetic datasets."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

COLORS = {
    "dark green": (0, 100, 0),
    "rosy brown": (188, 143, 143),
    "red": (255, 0, 0),
    "gold": (255, 215, 0),
    "lime": (0, 255, 0),
    "royal blue": (65, 105, 225),
    "cyan": (0, 225, 225),
    "blue": (0, 0, 255),
    "pink": (255, 20, 147),
    "grey": (160, 160, 160),
}
AUTHORS_COLORS = {  # of the code of SFP's first author
    "red": (255, 0, 0),
    "green": (0, 128, 0),
    "yellow": (255, 255, 0),
    "brown": (128, 42, 42),
    "purple": (160, 32, 240),
    "blue": (0, 0, 255),
    "slate": (112, 128, 105),
    "orange": (255, 97, 0),
    "turquoise": (0, 199, 140),
    "maroon": (176, 48, 96),
}
PALETTE = np.array(list(COLORS.values()), dtype=np.uint8)


def random_state(seed: int, stream: int = 0) -> np.random.RandomState:
    """Return a generator whose numbers NumPy never changes, which keeps datasets byte-identical."""
    return np.random.RandomState([seed, stream])


def random_mapping(seed: int) -> np.ndarray:
    """Return the attribute that each of ten classes is paired with."""
    return random_state(seed, stream=2).permutation(10)


def stratified_split(
    strata: np.ndarray,
    val: float,
    test: float,
    rng: np.random.RandomState,
) -> np.ndarray:
    """Hold out these shares of each stratum: one row at least, as long as training keeps one."""
    split = np.full(len(strata), "train", dtype=object)
    rows_by_stratum = pd.Series(strata).groupby(strata).indices
    for _, members in sorted(rows_by_stratum.items()):
        remaining = rng.permutation(members)
        for name, share in (("test", test), ("val", val)):
            if not share:
                continue
            wanted = max(round(share * len(members)), 1)
            count = min(wanted, len(remaining) - 1)
            split[remaining[:count]] = name
            remaining = remaining[count:]
    return split


def deal_envs(split: np.ndarray, envs: int, rng: np.random.RandomState) -> np.ndarray:
    """Return each row's environment: the last for the test, and the others dealt out evenly."""
    training_envs = envs - 1
    env = np.full(len(split), training_envs)
    for name in ("train", "val"):
        rows = rng.permutation(np.flatnonzero(split == name))
        env[rows] = np.arange(len(rows)) % training_envs
    return env


def env_names(bias: Sequence[float]) -> list[str]:
    """Name each training environment, and then the test, after its bias."""
    *training, test = bias
    names = []
    for number, value in enumerate(training, start=1):
        names.append(f"env {number} ({value:g})")
    names.append(f"test ({test:g})")
    return names


def biased_index(
    labels: np.ndarray,
    split: np.ndarray,
    bias: Sequence[float],
    mapping: np.ndarray,
    rng: np.random.RandomState,
) -> pd.DataFrame:
    """Return an index with environments and attributes.

    With its environment's probability `bias`, a sample takes the attribute that `mapping` pairs
    its class with. Otherwise it takes any of the ten.
    """
    env = deal_envs(split, len(bias), rng)
    bias_of_row = np.array(bias)[env]
    follows_its_class = rng.rand(len(labels)) < bias_of_row
    any_class = rng.randint(len(mapping), size=len(labels))
    looks_like_class = np.where(follows_its_class, labels, any_class)
    attribute = mapping[looks_like_class]
    columns = {
        "split": split,
        "label": labels,
        "env": env,
        "attribute": attribute,
    }
    return pd.DataFrame(columns)


def noisy_labels(
    labels: np.ndarray,
    classes: int,
    noise: float,
    is_test: np.ndarray,
    rng: np.random.RandomState,
) -> np.ndarray:
    """Give a share `noise` of the labels outside the test to another class, at random."""
    is_wrong = (rng.rand(len(labels)) < noise) & ~is_test
    shift = rng.randint(1, classes, len(labels))
    another_class = (labels + shift) % classes
    return np.where(is_wrong, another_class, labels)


def blend(front: np.ndarray, back: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """Lay `front` over `back`, with `opacity` from 0 to 255. Integers round alike everywhere."""
    weight = opacity.astype(np.uint16)
    mixed = front * weight + back * (255 - weight)
    return np.asarray((mixed + 127) // 255, dtype=np.uint8)
