"""Several networks trained as one."""

import torch
from torch import Tensor, nn


class Twins(nn.ModuleList):
    """Networks that take turns at the samples of a batch, as the folds do."""

    def forward(self, images: Tensor) -> Tensor:
        logits = [network(images[fold :: len(self)]) for fold, network in enumerate(self)]
        return torch.stack(logits, 1).flatten(0, 1)


class WithCompanion(nn.Module):
    """A network's logits. A second network sees the same images, and its logits are kept."""

    def __init__(self, network: nn.Module, companion: nn.Module) -> None:
        super().__init__()
        self.network, self.companion = network, companion

    def forward(self, images: Tensor) -> Tensor:
        self.companion_logits: Tensor = self.companion(images)
        logits: Tensor = self.network(images)
        return logits
