"""LfF (Nam et al. 2020): weigh samples by how hard a biased companion finds them."""

from typing import Any

from sfp.core.lazy import F, Tensor, torch
from sfp.methods.base.structure import Batch, Structure
from sfp.methods.probe import generalised_cross_entropy
from sfp.specs.base import Share
from sfp.specs.run import PartSpec
from sfp.specs.train import TrainSpec


class Lff(Structure["Lff.Settings"]):
    presets = {"LfF": {}}
    networks, revision = 2, 2

    class Settings(PartSpec):
        name: str = "lff"
        q: Share = 0.7
        memory: Share = 0.7  # of each sample's moving average of its loss

    @staticmethod
    def adjusted_training(settings: Settings, train: TrainSpec) -> TrainSpec:
        return train.replace(clip=0)  # one norm over both networks would couple them

    def attach(self) -> None:
        self.companion = self.task.new_network().train()
        for name in ("biased", "main"):  # below 0 until a sample is first seen
            self.state[name] = torch.full_like(self.task.labels, -1, dtype=torch.float32)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [*self.network.parameters(), *self.companion.parameters()]}]

    def change_batch(self, inputs: Tensor, batch: Batch, step: int) -> tuple[Tensor, Batch]:
        with self.task.hardware.autocast():
            self.companion_logits = self.companion(inputs)
        return inputs, batch

    def weigh_samples(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        biased = self._difficulty("biased", self.companion_logits.detach(), batch)
        return biased / (biased + self._difficulty("main", logits, batch) + 1e-8)

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Times q, as in its code: the gradient is then q p^q times that of cross-entropy."""
        q = self.settings.q
        return (q or 1) * generalised_cross_entropy(self.companion_logits, batch.labels, q)

    def _difficulty(self, name: str, logits: Tensor, batch: Batch) -> Tensor:
        """Each sample's average loss, over the largest in its class."""
        averages, losses = self.state[name], F.cross_entropy(logits, batch.labels, reduction="none")
        old = averages[batch.rows]
        new = torch.where(old < 0, losses, torch.lerp(losses, old, self.settings.memory))
        # A row can be in a batch twice, and a GPU would keep either of two plain writes.
        averages.scatter_reduce_(0, batch.rows, new, "amax", include_self=False)
        largest = logits.new_zeros(logits.shape[1])
        largest.scatter_reduce_(0, self.task.labels, averages, "amax")
        return averages[batch.rows] / (largest[batch.labels] + 1e-8)
