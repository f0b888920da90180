"""LfF (Nam et al. 2020, "Learning from Failure"), as in their Algorithm 1.

A companion network trains by generalised cross-entropy, which biases it. With a sample's loss b
under the companion and d under the main network, its weight in the main network's loss is:

    w = b / (b + d)

As in their code, b and d are moving averages, each over the largest in the sample's class.
"""

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.structure import Batch, ParameterGroup, Structure, sample_losses
from sfp.methods.probe import generalised_cross_entropy
from sfp.specs.base import Share
from sfp.specs.run import PartSpec
from sfp.specs.train import TrainSpec

UNSEEN = -1  # a sample's average loss, until it is first drawn


class Lff(Structure["Lff.Settings"]):
    """Weighs samples by how hard a biased companion finds them."""

    presets = {"LfF": {}}
    networks = 2
    revision = 2

    class Settings(PartSpec):
        name: str = "lff"
        q: Share = 0.7
        memory: Share = 0.7  # of each sample's moving average of its loss

    @staticmethod
    def adjusted_training(settings: Settings, train: TrainSpec) -> TrainSpec:
        """Do not clip the gradient, since one norm over both networks would couple them."""
        return train.replace(clip=0)

    def attach(self) -> None:
        """Make the companion, and each network's record of every sample's loss."""
        self.companion = self.task.new_network().train()
        for name in ("biased", "main"):
            self.state[name] = torch.full_like(self.task.labels, UNSEEN, dtype=torch.float32)

    def parameter_groups(self) -> list[ParameterGroup]:
        """Train both networks with one optimiser."""
        parameters = [*self.network.parameters(), *self.companion.parameters()]
        return [{"params": parameters}]

    def change_batch(self, inputs: Tensor, batch: Batch, step: int) -> tuple[Tensor, Batch]:
        """Show the companion the batch, and leave it as it is."""
        with self.task.hardware.autocast():
            self.companion_logits = self.companion(inputs)
        return inputs, batch

    def weigh_samples(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Return the companion's share of each sample's difficulty."""
        biased = self._difficulty("biased", self.companion_logits.detach(), batch)
        main = self._difficulty("main", logits, batch)
        return biased / (biased + main + 1e-8)

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Return the companion's loss."""
        q = self.settings.q
        loss = generalised_cross_entropy(self.companion_logits, batch.labels, q)
        # Times q, as in its code: the gradient is then q p^q times that of cross-entropy.
        return q * loss if q else loss

    def _difficulty(self, name: str, logits: Tensor, batch: Batch) -> Tensor:
        """Update one network's average losses, and return the batch's over its classes' largest."""
        averages = self.state[name]
        losses = sample_losses(logits, batch.labels)
        old = averages[batch.rows]
        moved = torch.lerp(losses, old, self.settings.memory)
        new = torch.where(old == UNSEEN, losses, moved)
        # A row can be in a batch twice, and a GPU would keep either of two plain writes.
        averages.scatter_reduce_(
            dim=0,
            index=batch.rows,
            src=new,
            reduce="amax",
            include_self=False,
        )

        largest = logits.new_zeros(logits.shape[1])
        largest.scatter_reduce_(
            dim=0,
            index=self.task.labels,
            src=averages,
            reduce="amax",
        )
        largest_in_class = largest[batch.labels]
        return averages[batch.rows] / (largest_in_class + 1e-8)
