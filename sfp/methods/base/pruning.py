"""Gradual channel pruning. Shapes stay fixed while training; `sfp export` cuts them."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from sfp.core.errors import UserError
from sfp.core.lazy import Tensor, torch
from sfp.methods.base.structure import Structure
from sfp.specs.base import Share
from sfp.specs.parts import PartSpec
from sfp.specs.run import RunSpec

if TYPE_CHECKING:
    from sfp.models.gate import Gate

MEMORY = 0.95  # of the running mean of each channel's importance
Rank = Literal["saliency", "response", "taylor"]


class Pruning(PartSpec):
    """Remove `prune` of the gated channels, gradually, between two shares of training."""

    prune: float = Field(default=0.5, ge=0, lt=1)
    prune_start: Share = 0.2
    prune_end: Share = 0.5
    rank: Rank = "taylor"
    across_layers: bool | None = None  # one ranking of all channels, not a share of each gate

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
            _mask_weakest(gate, gate.response.abs().mean(0), _count(gate, share))


def _count(gate: "Gate", share: float) -> int:
    return min(math.ceil(round(share * len(gate.mask), 6)), len(gate.mask) - 1)


def _mask_weakest(gate: "Gate", importance: Tensor, count: int) -> None:
    order = importance.masked_fill(gate.mask == 0, -torch.inf).argsort(stable=True)
    gate.mask.index_fill_(0, order[:count], 0)


def _mask_weakest_of_all(gates: list["Gate"], importances: list[Tensor], share: float) -> None:
    ranks = []
    for gate, importance in zip(gates, importances, strict=True):
        own = importance.masked_fill(gate.mask == 0, -torch.inf)
        ranks.append(own.index_fill(0, own.argmax()[None], torch.inf))  # each keeps its best
    mask = torch.cat([gate.mask for gate in gates])
    count = min(math.ceil(round(share * len(mask), 6)), len(mask) - len(gates))
    mask.index_fill_(0, torch.cat(ranks).argsort(stable=True)[:count], 0)
    for gate, part in zip(gates, mask.split([len(each) for each in ranks]), strict=True):
        gate.mask.copy_(part)


class Pruned(Structure):
    """No layer can be emptied."""

    @staticmethod
    def check_spec(settings: Any, run: RunSpec) -> None:
        if not run.model.gates:
            raise ValueError(f"{settings.name} needs gates; set model.gates to true")

    def attach(self) -> None:
        self.gates = self.network.gates
        if not self.gates:
            raise UserError(
                f"{self.settings.name} needs gates, and this network has no place for one. "
                "Give its class `sites`, or choose another network or method."
            )
        for number, gate in enumerate(self.gates):
            self.state[f"importance{number}"] = torch.zeros_like(gate.mask)
            # The mask's gradient is the first-order change in loss from removing each channel.
            gate.mask.requires_grad_(self.settings.rank == "taylor" and self.settings.prune > 0)

    def share(self, steps_done: int) -> float:
        start, end = (
            round(share * self.task.steps)
            for share in (self.settings.prune_start, self.settings.prune_end)
        )
        if steps_done >= max(end, 1):
            return float(self.settings.prune)
        return float(self.settings.prune * max(steps_done - start, 0) / max(end - start, 1))

    def first_pruning_step(self) -> int | None:
        return round(self.settings.prune_start * self.task.steps) if self.settings.prune else None

    def is_ready(self, steps_done: int) -> bool:
        return bool(self.share(steps_done) == self.settings.prune)

    def after_step(self, step: int) -> None:
        if self.is_ready(step):
            for gate in self.gates:
                gate.mask.requires_grad_(False)
            return
        before, after = self.share(step), self.share(step + 1)
        importances = [
            self.state[f"importance{number}"].lerp_(self._importance(gate), 1 - MEMORY)
            for number, gate in enumerate(self.gates)
        ]
        if self.settings.across_layers:
            _mask_weakest_of_all(self.gates, importances, after)
            return
        for gate, importance in zip(self.gates, importances, strict=True):
            if (count := _count(gate, after)) > _count(gate, before):
                _mask_weakest(gate, importance, count)

    def _importance(self, gate: "Gate") -> Tensor:
        if self.settings.rank == "taylor":
            gradient, gate.mask.grad = gate.mask.grad, None
            assert gradient is not None
            return gradient.abs()
        return (gate.saliency if self.settings.rank == "saliency" else gate.response).mean(0)
