"""Several networks trained as one."""

import torch
from torch import Tensor, nn


class Twins(nn.ModuleList):
    """Networks that take turns at the samples of a batch, as the folds do."""

    def forward(self, images: Tensor) -> Tensor:
        logits = [network(images[fold :: len(self)]) for fold, network in enumerate(self)]
        return torch.stack(logits, 1).flatten(0, 1)
