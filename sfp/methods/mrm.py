"""MRM (Zhang et al. 2021): train, learn which weights to keep, rewind, and train again."""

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
        mask_length: Positive = 0.5

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        return {"dense": run.stage()}

    @staticmethod
    def adjusted_training(settings: Settings, train: TrainSpec) -> TrainSpec:
        return train.with_own_adam(lr=settings.mask_lr, weight_decay=0)

    @staticmethod
    def share_of_steps(settings: Settings) -> float:
        return settings.mask_length

    def attach(self) -> None:
        from sfp.models import masks

        self.network.load_state_dict(self.task.parents["dense"].weights())
        self.network.requires_grad_(False)
        layers = self.network.weighted_layers()
        self.masks = [masks.put_on(layer, masks.LearnedMask(layer.weight)) for layer in layers]

    def penalty(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        total = torch.stack([mask.logit.sum() for mask in self.masks]).sum()
        return total * self.settings.alpha


class Mrm(Structure["Mrm.Settings"]):
    """The third stage: train the kept weights again from their initial values."""

    presets = {"MRM": {}}
    ranges = {"alpha": Range(low=1e-8, high=1e-5, log=True)}
    splits_batches = True
    rewinds_to, removes_weights = "masks", True

    class Settings(MaskSearch.Settings):
        name: str = "mrm"

    @staticmethod
    def parent_stages(settings: Settings, run: RunSpec) -> dict[str, RunSpec]:
        # The rule is carried down, so that the first stage is the experiment's own ERM run.
        search = run.stage(MaskSearch, settings.model_dump(exclude={"name"}))
        rule = {"selection": run.selection, "selection_split": run.selection_split}
        return {"masks": search.replace(**rule)}

    def attach(self) -> None:
        from sfp.models import masks

        searched = self.task.parents["masks"].weights()
        names = {layer: name for name, layer in self.network.named_modules()}
        self.removed = 0
        for layer in self.network.weighted_layers():
            kept = torch.empty_like(layer.weight).copy_(searched[f"{names[layer]}.weight"] != 0)
            masks.put_on(layer, masks.FixedMask(kept.detach()))
            self.removed += int((kept == 0).sum())

    def count_removed_weights(self) -> int:
        return self.removed
