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
    """Remove `prune` of the gated channels, gradually, between two shares of training."""

    prune: float = Field(default=0.5, ge=0, lt=1)
    prune_start: Share = 0.2
    prune_end: Share = 0.5
    rank: Rank = "taylor"
    across_layers: bool = False  # one ranking of all channels, not a share of each gate
    layers: Literal["all", "last"] = "all"

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.prune_start > self.prune_end:
            raise ValueError("prune_start must not come after prune_end")
        return self


def prune(gates: Iterable["Gate"], share: float) -> None:
    """Mask `share` of each gate's channels: those with the weakest response to the last batch."""
    if not 0 <= share < 1:
        raise ValueError(f"share must be at least 0 and below 1, not {share}")
    for gate in gates:
        with torch.no_grad():
            _mask_weakest([gate], [gate.response.abs().mean(0)], share)


def _mask_weakest(gates: list["Gate"], importances: list[Tensor], share: float) -> None:
    """By one ranking of all these gates' channels."""
    ranks = []
    for gate, importance in zip(gates, importances, strict=True):
        own = importance.masked_fill(gate.mask == 0, -torch.inf)
        ranks.append(own.index_fill(0, own.argmax()[None], torch.inf))  # each keeps its best
    mask = torch.cat([gate.mask for gate in gates])
    count = min(math.ceil(round(share * len(mask), 6)), len(mask) - len(gates))
    mask.index_fill_(0, torch.cat(ranks).argsort(stable=True)[:count], 0)
    for gate, part in zip(gates, mask.split([len(each) for each in ranks]), strict=True):
        gate.mask.copy_(part)


def shortcut_scores(design: Tensor, products: Tensor, squares: Tensor) -> Tensor:
    """Of each channel's variance, the share that the look explains less the class's share.

    Responses are regressed on one-hot classes, then one-hot looks. The arguments are sums over
    samples: of those columns' products with each other, with the responses, and of the
    responses' squares. Classes and looks count evenly, as they would without a shortcut.
    """
    ridge = LOOK_RIDGE * torch.eye(len(design), device=design.device)
    count = design.trace() / 2
    means = products.sum(0) / (2 * count)
    centred = products - design.diagonal()[:, None] * means
    effects = torch.linalg.solve_ex(design + ridge, centred)[0]
    scatter = (squares - count * means.square() - (effects * centred).sum(0)).clamp(min=0) / count
    by_class, by_look = (half.var(0, correction=0) for half in effects.chunk(2))
    scores: Tensor = (by_look - by_class) / (by_look + by_class + scatter + 1e-12)
    return scores


P = TypeVar("P", bound=Pruning)


class Pruned(Structure[P]):
    """No layer can be emptied."""

    @staticmethod
    def parent_stages(settings: P, run: RunSpec) -> dict[str, RunSpec]:
        needs_looks = settings.rank == "shortcut" and settings.prune
        return {"split": Probe.stage_for(run, SplitSpec(vet_steps=0))} if needs_looks else {}

    @staticmethod
    def check_spec(settings: P, run: RunSpec) -> None:
        if not run.model.gates:
            raise ValueError(f"{settings.name} needs gates; set model.gates to true")

    def attach(self) -> None:
        self.gates, rank = self.required_gates(), self.settings.rank
        self.pruned = self.gates[-1:] if self.settings.layers == "last" else self.gates
        for number, gate in enumerate(self.pruned):
            first = torch.rand(len(gate.mask)) if rank == "random" else torch.zeros(len(gate.mask))
            self.state[f"importance{number}"] = first.to(gate.mask.device)
            # The mask's gradient is the first-order change in loss from removing each channel.
            gate.mask.requires_grad_(rank == "taylor" and self.settings.prune > 0)
        if rank == "shortcut" and self.settings.prune:
            self._looks = self.task.on_device(self.task.parents["split"].outputs()["predicted"])

    def loss(self, objective: Criterion, logits: Tensor, batch: Batch, step: int) -> Tensor:
        self._rows = batch.rows
        return super().loss(objective, logits, batch, step)

    def share(self, steps_done: int) -> float:
        start = round(self.settings.prune_start * self.task.steps)
        end = round(self.settings.prune_end * self.task.steps)
        if steps_done >= max(end, 1):
            return self.settings.prune
        return self.settings.prune * max(steps_done - start, 0) / max(end - start, 1)

    def first_pruning_step(self) -> int | None:
        return round(self.settings.prune_start * self.task.steps) if self.settings.prune else None

    def is_ready(self, steps_done: int) -> bool:
        return self.share(steps_done) == self.settings.prune

    def after_step(self, step: int) -> None:
        if self.share(step) == self.settings.prune:
            for gate in self.pruned:
                gate.mask.requires_grad_(False)
            return
        share, importances = self.share(step + 1), self._importances()
        if share and self.settings.across_layers:
            _mask_weakest(self.pruned, importances, share)
        elif share:
            for gate, importance in zip(self.pruned, importances, strict=True):
                _mask_weakest([gate], [importance], share)

    def _importances(self) -> list[Tensor]:
        """Of each gate's channels, brought up to date with the last batch."""
        if self.settings.rank == "shortcut":
            widths = [len(gate.mask) for gate in self.pruned]
            return list((-self._shortcut_scores()).split(widths))
        means = [self.state[f"importance{number}"] for number in range(len(self.pruned))]
        if self.settings.rank != "random":
            for mean, gate in zip(means, self.pruned, strict=True):
                mean.lerp_(self._importance(gate), 1 - MEMORY)
        return means

    def _importance(self, gate: "Gate") -> Tensor:
        if self.settings.rank == "taylor":
            gradient, gate.mask.grad = gate.mask.grad, None
            assert gradient is not None
            return gradient.abs()
        return (gate.saliency if self.settings.rank == "saliency" else gate.response).mean(0)

    def _shortcut_scores(self) -> Tensor:
        classes = len(self.task.data.meta.classes)
        numbers = (self.task.labels[self._rows], self._looks[self._rows])
        columns = torch.cat([one_hot(each, classes) for each in numbers], 1)
        responses = torch.cat([gate.pooled for gate in self.pruned], 1)
        sums = {
            "design": columns.T @ columns,
            "products": columns.T @ responses,
            "squares": responses.square().sum(0),
        }
        for name, new in sums.items():
            self.state[name] = new + SHORTCUT_MEMORY * self.state.get(name, 0)
        return shortcut_scores(*(self.state[name] for name in sums))
