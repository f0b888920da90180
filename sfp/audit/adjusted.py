"""The structures of a repair's fine-tune, as plug-ins that the one training loop runs.

The option `lesson` names a safetensors file that `sfp.audit.fine_tune` wrote. Its `draws` are the
rows to train on, and its `offsets` are added to each row's logits in training alone (logit
adjustment: Menon et al. 2021, applied to groups as in Liu et al. 2023).
"""

from typing import Any

import numpy as np
from safetensors.numpy import load_file
from torch import Tensor

from sfp.methods.base.pruning import Pruned
from sfp.methods.base.structure import Batch, Criterion, Structure


class Adjusted(Structure[Any]):
    """Train on the lesson's draws, with its offsets."""

    def attach(self) -> None:
        super().attach()
        lesson = load_file(self.settings.lesson)
        self.draws = lesson["draws"]
        self.offsets = self.task.on_device(lesson["offsets"])

    def pools(self) -> list[np.ndarray]:
        return [self.draws]

    def loss(self, objective: Criterion, logits: Tensor, batch: Batch, step: int) -> Tensor:
        return super().loss(objective, logits + self.offsets[batch.rows], batch, step)


class AdjustedAndCut(Adjusted, Pruned[Any]):
    """Train in the same way, while the channels that this loss needs least are pruned."""
