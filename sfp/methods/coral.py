"""CORAL (Sun and Saenko 2016, "Deep CORAL"): make features alike in every environment.

It is in DomainBed's form (Gulrajani and Lopez-Paz 2021), which matches means too. For each pair
of environments, with the features' means m and covariances C:

    distance = mean((m1 - m2)^2) + mean((C1 - C2)^2)

The loss gains `weight` times the mean distance over the pairs.
"""

import itertools
from typing import TYPE_CHECKING, Literal

import numpy as np

from sfp.core.errors import UserError
from sfp.core.lazy import Tensor, torch
from sfp.data.groups import group_column, group_pools
from sfp.methods.base.structure import Batch, Structure, masked_mean
from sfp.specs.base import NonNegative
from sfp.specs.run import PartSpec, RunSpec
from sfp.specs.search import Range

if TYPE_CHECKING:
    from sfp.store.datasets import Dataset


class Coral(Structure["Coral.Settings"]):
    """Penalises the distance between the environments' features, on even batches."""

    presets = {"CORAL": {}}
    ranges = {"weight": Range(low=0.1, high=10, log=True)}

    class Settings(PartSpec):
        name: str = "coral"
        groups: Literal["env", "attribute", "auto"] = "env"
        weight: NonNegative = 1

    @staticmethod
    def check_spec(settings: Settings, run: RunSpec) -> None:
        """Refuse features that nothing can change."""
        if run.model.frozen and not run.model.gates:
            raise ValueError("CORAL cannot change frozen features; set model.frozen to false")

    @staticmethod
    def check_data(settings: Settings, run: RunSpec, data: "Dataset") -> None:
        """Refuse data and batches on which the penalty would silently be 0."""
        train = data.rows("train")
        envs = _training_envs(data, settings.groups)
        if len(envs) < 2:
            raise UserError(f"needs two or more training groups; {data.folder} has one.")
        pools = group_pools(data, settings.groups, train)
        least = 2 * len(pools)
        if run.train.batch(len(train)) < least:
            raise UserError(
                f"needs a batch_size of {least} or more: a covariance takes two samples of "
                "each group."
            )

    def attach(self) -> None:
        """Note which environments are trained on."""
        envs = _training_envs(self.task.data, self.settings.groups)
        self.envs = self.task.on_device(envs)

    def pools(self) -> list[np.ndarray]:
        """Give every group the same share of a batch."""
        return group_pools(self.task.data, self.settings.groups, self.task.train_rows)

    def feature_penalty(self, features: Tensor, batch: Batch, step: int) -> Tensor:
        """Return the weighted mean distance between the environments."""
        assert batch.envs is not None
        members = (self.envs[:, None] == batch.envs).float()
        return self.settings.weight * mean_distance(features, members)


def _training_envs(data: "Dataset", groups: str) -> np.ndarray:
    """List the environments that have training images."""
    envs = data.column(group_column(data, groups))
    return np.unique(envs[data.rows("train")])


def _mean_squared_difference(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).square().mean()


def mean_distance(features: Tensor, members: Tensor) -> Tensor:
    """Average CORAL's distance over the pairs of environments that have two samples or more.

    Args:
        features: Samples x features.
        members: Environments x samples: 1 where the sample is in the environment, else 0.
    """
    counts = members.sum(1)
    sums = members @ features
    means = sums / counts.clamp(min=1)[:, None]
    covariances = []
    for is_member, mean, count in zip(members, means, counts, strict=True):
        centred = (features - mean) * is_member[:, None]
        freedom = (count - 1).clamp(min=1)
        covariances.append(centred.T @ centred / freedom)

    distances = []
    is_measured = []
    pairs = itertools.combinations(range(len(members)), 2)
    for first, second in pairs:
        by_mean = _mean_squared_difference(means[first], means[second])
        by_covariance = _mean_squared_difference(covariances[first], covariances[second])
        distances.append(by_mean + by_covariance)
        smaller_count = counts[first].minimum(counts[second])
        is_measured.append(smaller_count >= 2)
    return masked_mean(torch.stack(distances), torch.stack(is_measured))
