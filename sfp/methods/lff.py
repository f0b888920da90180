"""LfF (Nam et al. 2020): weigh samples by how hard a biased companion finds them."""

from typing import Any

from sfp.core.lazy import F, Tensor, torch
from sfp.methods.base.structure import Batch, Structure
from sfp.methods.probe import generalised_cross_entropy
from sfp.specs.base import Share
from sfp.specs.parts import PartSpec
from sfp.specs.train import TrainSpec


class Lff(Structure):
    presets = {"LfF": {}}
    networks = 2

    class Settings(PartSpec):
        name: str = "lff"
        q: Share = 0.7
        memory: Share = 0.7  # of each sample's moving average of its loss

    @staticmethod
    def adjusted_training(settings: Any, train: TrainSpec) -> TrainSpec:
        return train.replace(clip=0)  # one norm over both networks would couple them

    def attach(self) -> None:
        from sfp.models.twins import WithCompanion

        device = self.task.hardware.device
        self.model = self.pair = WithCompanion(self.network, self.task.new_network().to(device))
        for name in ("biased", "main"):
            self.state[name] = torch.zeros(len(self.task.labels), device=device)

    def weigh_samples(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        biased = self._difficulty("biased", self.pair.companion_logits.detach(), batch)
        return biased / (biased + self._difficulty("main", logits, batch) + 1e-8)

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        return generalised_cross_entropy(self.pair.companion_logits, batch.labels, self.settings.q)

    def _difficulty(self, name: str, logits: Tensor, batch: Batch) -> Tensor:
        """Each sample's average loss, over the largest in its class."""
        averages, losses = self.state[name], F.cross_entropy(logits, batch.labels, reduction="none")
        averages[batch.rows] = torch.lerp(losses, averages[batch.rows], self.settings.memory)
        largest = logits.new_zeros(logits.shape[1]).scatter_reduce(
            0, self.task.labels, averages, "amax"
        )
        return averages[batch.rows] / (largest[batch.labels] + 1e-8)
