"""Logit adjustment by true groups.

Menon et al. 2021, "Long-Tail Learning via Logit Adjustment", add log p(class) to the logits in
training. Liu et al. 2023, "Avoiding Spurious Correlations via Logit Correction", condition that
on the attribute:

    loss = cross-entropy(logits + log p(class | attribute), label)

The network then has no need to learn what the attribute says of the class.
"""

from typing import TYPE_CHECKING, Literal

import numpy as np

from sfp.core.lazy import F, Tensor, torch
from sfp.data.groups import group_column
from sfp.methods.base.spreading import exact_adjustments
from sfp.methods.base.structure import Criterion
from sfp.specs.run import PartSpec

if TYPE_CHECKING:
    from sfp.store.datasets import Dataset


class Adjusted(Criterion["Adjusted.Settings"]):
    """It needs every training image's attribute, and so is the ceiling of `Spread`."""

    presets = {"Adjusted": {}}
    draws_groups_evenly = False  # the adjustment is for the groups' true shares
    splits_batches = True

    class Settings(PartSpec):
        name: str = "adjusted"
        groups: Literal["auto", "env", "attribute"] = "auto"

    adjustments: Tensor  # groups x classes

    def inspect_groups(self, data: "Dataset", pools: list[np.ndarray]) -> None:
        """Count how common each class is beside each group's attribute."""
        rows = np.concatenate(pools)
        column = group_column(data, self.settings.groups)
        values = data.column(column)
        all_values = np.arange(values.max() + 1)
        is_value = values[rows, None] == all_values
        labels = data.column("label")[rows]
        by_value = exact_adjustments(labels, is_value, len(data.meta.classes))
        value_of_group = [values[pool[0]] for pool in pools]
        by_group = by_value[value_of_group]
        self.register_buffer("adjustments", torch.tensor(by_group).float())

    def forward(self, logits: Tensor, labels: Tensor, groups: Tensor, step: int) -> Tensor:
        """Return the mean cross-entropy of the adjusted logits."""
        adjusted = logits + self.adjustments[groups]
        return F.cross_entropy(adjusted, labels)
