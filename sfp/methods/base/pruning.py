"""Gradual channel pruning. Shapes stay fixed while training; `sfp export` cuts them."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, Self, TypeVar

from pydantic import Field, model_validator

from sfp.core.lazy import Tensor, torch
from sfp.methods.base.heads import LOOK_RIDGE, one_hot
from sfp.methods.base.structure import Batch, Criterion, Structure
from sfp.methods.probe import Probe
from sfp.specs.base import Share
from sfp.specs.run import PartSpec, RunSpec
from sfp.specs.train import SplitSpec

if TYPE_CHECKING:
    from sfp.models.gate import Gate

MEMORY = 0.95  # of the running mean of each channel's importance
SHORTCUT_MEMORY = 0.98  # longer, since few samples of a batch look like another class
Rank = Literal["saliency", "response", "taylor", "shortcut", "random"]


class Pruning(PartSpec):
    """The settings that remove `prune` of the gated channels, between two shares of training."""

    prune: float = Field(default=0.5, ge=0, lt=1)
    prune_start: Share = 0.2
    prune_end: Share = 0.5
    rank: Rank = "taylor"
    across_layers: bool = False  # one ranking of all channels, not a share of each gate
    layers: Literal["all", "last"] = "all"

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.prune_start > self.prune_end:
            raise ValueError("prune_start must not come after prune_end")
        return self


P = TypeVar("P", bound=Pruning)


class Pruned(Structure[P]):
    """The base of the methods that mask channels as they train. No layer can be emptied."""

    @staticmethod
    def parent_stages(settings: P, run: RunSpec) -> dict[str, RunSpec]:
        """Ask for a probe if the ranking needs to know what each sample looks like."""
        if settings.rank == "shortcut" and settings.prune:
            unvetted = SplitSpec(vet_steps=0)
            return {"split": Probe.stage_for(run, unvetted)}
        return {}

    @staticmethod
    def check_spec(settings: P, run: RunSpec) -> None:
        """Refuse a model without gates."""
        if not run.model.gates:
            raise ValueError(f"{settings.name} needs gates; set model.gates to true")

    def attach(self) -> None:
        """Choose the gates to prune, and start the record of each channel's importance."""
        settings = self.settings
        self.gates = self.required_gates()
        self.pruned = self.gates
        if settings.layers == "last":
            self.pruned = self.gates[-1:]

        ranks_by_gradient = settings.rank == "taylor" and settings.prune > 0
        first_values = torch.rand if settings.rank == "random" else torch.zeros
        for number, gate in enumerate(self.pruned):
            importance = first_values(len(gate.mask))
            self.state[f"importance{number}"] = importance.to(gate.mask.device)
            # The mask's gradient is the first-order change in loss from removing each channel.
            gate.mask.requires_grad_(ranks_by_gradient)

        if settings.rank == "shortcut" and settings.prune:
            split = self.task.parents["split"].outputs()
            self._looks = self.task.on_device(split["predicted"])

    def loss(self, objective: Criterion, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Note which rows the gates have just seen, and return the usual loss."""
        self._last_rows = batch.rows
        return super().loss(objective, logits, batch, step)

    def share(self, steps_done: int) -> float:
        """Return the share of the channels that is masked after this many steps."""
        start = self._step_at(self.settings.prune_start)
        end = self._step_at(self.settings.prune_end)
        if steps_done >= max(end, 1):
            return self.settings.prune
        steps_into_pruning = max(steps_done - start, 0)
        steps_of_pruning = max(end - start, 1)
        return self.settings.prune * steps_into_pruning / steps_of_pruning

    def _step_at(self, share_of_training: float) -> int:
        return round(share_of_training * self.task.steps)

    def first_pruning_step(self) -> int | None:
        """Say after how many steps pruning begins, if it does."""
        if not self.settings.prune:
            return None
        return self._step_at(self.settings.prune_start)

    def is_ready(self, steps_done: int) -> bool:
        """Let the model be selected only once its pruning is complete."""
        return self.share(steps_done) == self.settings.prune

    def after_step(self, step: int) -> None:
        """Bring the importances up to date, and mask as many channels as are due."""
        was_complete = self.share(step) == self.settings.prune
        if was_complete:
            for gate in self.pruned:
                gate.mask.requires_grad_(False)
            return

        importances = self._updated_importances()
        share = self.share(step + 1)
        if not share:
            return
        if self.settings.across_layers:
            _mask_weakest(self.pruned, importances, share)
        else:
            for gate, importance in zip(self.pruned, importances, strict=True):
                _mask_weakest([gate], [importance], share)

    def _updated_importances(self) -> list[Tensor]:
        """Add the last batch to each gate's running importances, and return them."""
        if self.settings.rank == "shortcut":
            widths = [len(gate.mask) for gate in self.pruned]
            importance = -self._updated_shortcut_scores()
            return list(importance.split(widths))

        means = []
        for number, gate in enumerate(self.pruned):
            mean = self.state[f"importance{number}"]
            if self.settings.rank != "random":
                latest = self._importance_in_last_batch(gate)
                mean.lerp_(latest, 1 - MEMORY)
            means.append(mean)
        return means

    def _importance_in_last_batch(self, gate: "Gate") -> Tensor:
        """Measure each of a gate's channels in the way that `rank` names."""
        if self.settings.rank == "saliency":
            return gate.saliency.mean(0)
        if self.settings.rank == "response":
            return gate.response.mean(0)
        gradient = gate.mask.grad
        assert gradient is not None
        gate.mask.grad = None  # no optimiser holds the mask, so nothing else clears it
        return gradient.abs()

    def _updated_shortcut_scores(self) -> Tensor:
        """Add the last batch to the running sums of `shortcut_scores`, and return those scores."""
        rows = self._last_rows
        class_count = self.task.class_count
        classes = one_hot(self.task.labels[rows], class_count)
        looks = one_hot(self._looks[rows], class_count)
        columns = torch.cat([classes, looks], dim=1)
        by_gate = [gate.pooled for gate in self.pruned]
        responses = torch.cat(by_gate, dim=1)
        sums = {
            "design": columns.T @ columns,
            "products": columns.T @ responses,
            "squares": responses.square().sum(0),
        }
        for name, new in sums.items():
            old = self.state.get(name, 0)
            self.state[name] = new + SHORTCUT_MEMORY * old
        return shortcut_scores(
            design=self.state["design"],
            products=self.state["products"],
            squares=self.state["squares"],
        )


def prune(gates: Iterable["Gate"], share: float) -> None:
    """Mask the channels that responded least to the last batch.

    Args:
        gates: Gates through which a batch has passed.
        share: How much of each gate is masked afterwards, from 0 to below 1.
    """
    if not 0 <= share < 1:
        raise ValueError(f"share must be at least 0 and below 1, not {share}")
    with torch.no_grad():
        for gate in gates:
            importance = gate.response.abs().mean(0)
            _mask_weakest([gate], [importance], share)


def _mask_weakest(gates: list["Gate"], importances: list[Tensor], share: float) -> None:
    """Mask a share of these gates' channels, by one ranking of them all."""
    ranks = []
    for gate, importance in zip(gates, importances, strict=True):
        is_masked = gate.mask == 0
        rank = importance.masked_fill(is_masked, -torch.inf)  # what is masked stays so
        best = rank.argmax()[None]
        ranks.append(rank.index_fill(0, best, torch.inf))  # each gate keeps its best channel

    mask = torch.cat([gate.mask for gate in gates])
    exact = round(share * len(mask), 6)  # rounded, or 0.3 of 10 would be 4
    wanted = math.ceil(exact)
    most = len(mask) - len(gates)
    count = min(wanted, most)
    weakest_first = torch.cat(ranks).argsort(stable=True)
    mask.index_fill_(0, weakest_first[:count], 0)

    widths = [len(gate.mask) for gate in gates]
    parts = mask.split(widths)
    for gate, part in zip(gates, parts, strict=True):
        gate.mask.copy_(part)


def shortcut_scores(design: Tensor, products: Tensor, squares: Tensor) -> Tensor:
    """Return the share of each channel's variance that the look explains, less the class's share.

    Responses are regressed on one-hot classes and one-hot looks. Classes and looks then count
    evenly, as they would without a shortcut. Each argument is a sum over samples.

    Args:
        design: The products of those one-hot columns with each other.
        products: Their products with the responses.
        squares: The responses' squares.
    """
    count = design.trace() / 2  # each sample has one class and one look
    means = products.sum(0) / (2 * count)
    column_counts = design.diagonal()[:, None]
    centred = products - column_counts * means
    identity = torch.eye(len(design), device=design.device)
    ridge = LOOK_RIDGE * identity
    effects = torch.linalg.solve_ex(design + ridge, centred).result

    total = squares - count * means.square()
    explained = (effects * centred).sum(0)
    scatter = (total - explained).clamp(min=0) / count

    class_effects, look_effects = effects.chunk(2)
    by_class = class_effects.var(0, correction=0)
    by_look = look_effects.var(0, correction=0)
    variance = by_look + by_class + scatter + 1e-12
    scores: Tensor = (by_look - by_class) / variance
    return scores
