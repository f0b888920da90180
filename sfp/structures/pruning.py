"""Gradual channel pruning. Shapes stay fixed while training; `sfp export` cuts them."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from sfp.models.gate import Gate, gates_of
from sfp.structures.base import Structure

MEMORY = 0.95  # of the running mean of each channel's importance


@torch.no_grad()
def prune(gates: Iterable[Gate], share: float) -> None:
    """Mask `share` of each gate's channels: those with the weakest response to the last batch."""
    if not 0 <= share < 1:
        raise ValueError(f"share must be at least 0 and below 1, not {share}")
    for gate in gates:
        _mask_weakest(gate, gate.response.abs().mean(0), _count(gate, share))


def _count(gate: Gate, share: float) -> int:
    return min(math.ceil(round(share * len(gate.mask), 6)), len(gate.mask) - 1)


def _mask_weakest(gate: Gate, importance: Tensor, count: int) -> None:
    order = importance.masked_fill(gate.mask == 0, -torch.inf).argsort(stable=True)
    gate.mask.index_fill_(0, order[:count], 0)


class Pruned(Structure):
    """Every gate loses the same share, so no layer can be emptied."""

    def attach(self) -> None:
        self.gates = gates_of(self.network)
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

    def is_ready(self, steps_done: int) -> bool:
        return bool(self.share(steps_done) == self.settings.prune)

    def after_step(self, step: int) -> None:
        if self.is_ready(step):
            for gate in self.gates:
                gate.mask.requires_grad_(False)
            return
        before, after = self.share(step), self.share(step + 1)
        for number, gate in enumerate(self.gates):
            importance = self.state[f"importance{number}"]
            importance.lerp_(self._importance(gate), 1 - MEMORY)
            if (count := _count(gate, after)) > _count(gate, before):
                _mask_weakest(gate, importance, count)

    def _importance(self, gate: Gate) -> Tensor:
        if self.settings.rank == "taylor":
            gradient, gate.mask.grad = gate.mask.grad, None
            assert gradient is not None
            return gradient.abs()
        return (gate.saliency if self.settings.rank == "saliency" else gate.response).mean(0)
