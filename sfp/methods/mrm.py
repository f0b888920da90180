"""MRM (Zhang et al. 2021, "Can Subnetwork Structure Be the Key to Out-of-Distribution
Generalization?"), in the three stages of their Algorithm 1.

1. Train the whole network by ERM.
2. Freeze it, and learn a logit for each weight's mask, under loss + alpha x the sum of the logits.
3. Rewind the weights with a positive logit to their initial values, and train those alone.
"""

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.structure import Batch, Structure
from sfp.specs.base import NonNegative, Positive
from sfp.specs.run import PartSpec, RunSpec
from sfp.specs.search import Range
from sfp.specs.train import TrainSpec


class MaskSearch(Structure["MaskSearch.Settings"]):
    """The second stage: with the ERM run's weights frozen, learn which to keep."""

    evaluated = False
    splits_batches = True
    rewinds_to = "dense"

    class Settings(PartSpec):
        name: str = "mask_search"
        alpha: NonNegative = 1e-6
        mask_lr: Positive = 0.1
        mask_length: Positive = 0.5  # as a share of the first stage's

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        """Ask for the experiment's own ERM run."""
        return {"dense": run.stage()}

    @staticmethod
    def adjusted_training(settings: Settings, train: TrainSpec) -> TrainSpec:
        """Train the masks' logits by Adam, at a rate of their own."""
        return train.with_own_adam(lr=settings.mask_lr, weight_decay=0)

    @staticmethod
    def share_of_steps(settings: Settings) -> float:
        """Train for a share of the first stage's length."""
        return settings.mask_length

    def attach(self) -> None:
        """Load and freeze ERM's weights, and put a mask on each layer."""
        from sfp.models.masks import LearnedMask, put_on

        dense = self.task.parents["dense"]
        self.network.load_state_dict(dense.weights())
        self.network.requires_grad_(False)
        layers = self.network.weighted_layers()
        self.masks = []
        for layer in layers:
            mask = LearnedMask(layer.weight)
            self.masks.append(put_on(layer, mask))

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Return alpha times the sum of the masks' logits."""
        sums = [mask.logit.sum() for mask in self.masks]
        return torch.stack(sums).sum() * self.settings.alpha


class Mrm(Structure["Mrm.Settings"]):
    """The third stage: train the kept weights again from their initial values."""

    presets = {"MRM": {}}
    ranges = {"alpha": Range(low=1e-8, high=1e-5, log=True)}
    splits_batches = True
    rewinds_to = "masks"
    removes_weights = True

    class Settings(MaskSearch.Settings):
        name: str = "mrm"

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        """Ask for the search for masks."""
        options = settings.model_dump(exclude={"name"})
        search = run.stage(MaskSearch, options)
        # The rule is carried down, so that the first stage is the experiment's own ERM run.
        search = search.replace(selection=run.selection, selection_split=run.selection_split)
        return {"masks": search}

    def attach(self) -> None:
        """Hold at 0 each weight that the search removed. The seed has already rewound the rest."""
        from sfp.models.masks import FixedMask, put_on

        searched = self.task.parents["masks"].weights()
        names = {layer: name for name, layer in self.network.named_modules()}
        self.removed = 0
        for layer in self.network.weighted_layers():
            key = f"{names[layer]}.weight"
            is_kept = searched[key] != 0
            kept = torch.empty_like(layer.weight).copy_(is_kept)  # in the weight's own layout
            put_on(layer, FixedMask(kept))
            self.removed += int((~is_kept).sum())

    def count_removed_weights(self) -> int:
        """Count the weights that are held at 0."""
        return self.removed
