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
    """NumPy freezes this generator's streams, which keeps datasets byte-identical over versions."""
    return np.random.RandomState([seed, stream])


def stratified_split(
    strata: np.ndarray, val: float, test: float, rng: np.random.RandomState
) -> np.ndarray:
    """Hold out shares of each stratum: one row at least, while training keeps one."""
    split = np.full(len(strata), "train", dtype=object)
    for _, members in sorted(pd.Series(strata).groupby(strata).indices.items()):
        rows = rng.permutation(members)
        for name, share in (("test", test), ("val", val)):
            count = min(max(round(share * len(members)), share > 0), len(rows) - 1)
            split[rows[:count]] = name
            rows = rows[count:]
    return split


def deal_envs(split: np.ndarray, envs: int, rng: np.random.RandomState) -> np.ndarray:
    """The last environment is the test split; the other rows are dealt evenly among the rest."""
    env = np.full(len(split), envs - 1)
    for name in ("train", "val"):
        rows = rng.permutation(np.flatnonzero(split == name))
        env[rows] = np.arange(len(rows)) % (envs - 1)
    return env


def env_names(bias: Sequence[float]) -> list[str]:
    names = [f"env {number} ({value:g})" for number, value in enumerate(bias[:-1], 1)]
    return [*names, f"test ({bias[-1]:g})"]


def biased_index(
    labels: np.ndarray,
    split: np.ndarray,
    bias: Sequence[float],
    mapping: np.ndarray,
    rng: np.random.RandomState,
) -> pd.DataFrame:
    """With probability `bias` a sample takes its class's attribute, otherwise any of the ten."""
    env = deal_envs(split, len(bias), rng)
    follows = rng.rand(len(labels)) < np.array(bias)[env]
    attribute = mapping[np.where(follows, labels, rng.randint(len(mapping), size=len(labels)))]
    return pd.DataFrame({"split": split, "label": labels, "env": env, "attribute": attribute})


def blend(front: np.ndarray, back: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    """`front` over `back`, in integers, with `opacity` from 0 to 255."""
    weight = opacity.astype(np.uint16)
    return np.asarray((front * weight + back * (255 - weight) + 127) // 255, dtype=np.uint8)
