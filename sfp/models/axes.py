"""The coordinates in which a frozen model's head sees its features."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock
from torch import Tensor, nn

from sfp.store.weights import is_whole, write_sealed


class Standardise(nn.Module):
    """Gives features a mean of 0 and, on average, a length of 1.

    Under a gate they are also turned onto their principal axes. That changes nothing for a linear
    head, but gathers what the features repeat into a few channels, so that half can be pruned.
    """

    mean: Tensor
    scale: Tensor
    axes: Tensor

    def __init__(self, width: int, turned: bool) -> None:
        super().__init__()
        self.turned = turned
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        if turned:
            self.register_buffer("axes", torch.eye(width))

    def forward(self, features: Tensor) -> Tensor:
        centred = features.float() - self.mean
        scaled = centred * self.scale
        return scaled @ self.axes if self.turned else scaled

    def fit(self, train: Tensor) -> None:
        """Take the mean, the scale and any axes from the training images' features."""
        width = train.shape[1]
        spread = train.std(0) * width**0.5
        floor = 0.01 * spread.mean() + 1e-8  # so that a silent feature's noise is not blown up
        self.mean = train.mean(0)
        self.scale = 1 / spread.clamp(min=floor)
        if self.turned:
            centred = train - self.mean
            scaled = (centred * self.scale).double()
            scatter = scaled.T @ scaled
            weakest_first = torch.linalg.eigh(scatter).eigenvectors
            strongest_first = weakest_first.flip(1)
            self.axes = strongest_first.float().contiguous()


def store_axes(features: Path, train_rows: np.ndarray, turned: bool, target: Path) -> None:
    """Fit a `Standardise` and save it at `target`, once for all the runs on these features."""
    if is_whole(target):
        return
    with FileLock(features.with_name("lock")):
        if is_whole(target):  # another run made it while this one waited
            return
        stored = np.load(features, mmap_mode="r")
        train = torch.from_numpy(stored[train_rows])
        layer = Standardise(train.shape[1], turned)
        layer.fit(train)
        contents = safetensors.torch.save(layer.state_dict())
        write_sealed(target, contents)


@lru_cache(2)
def in_axes(features: Path, axes: Path) -> np.ndarray:
    """Return stored features as a head sees them.

    The file `axes` is named by the features' digest, so the cache is never stale.
    """
    state = safetensors.torch.load_file(axes)
    width = len(state["mean"])
    layer = Standardise(width, turned="axes" in state)
    layer.load_state_dict(state)
    stored = torch.from_numpy(np.load(features))
    return np.asarray(layer(stored))
