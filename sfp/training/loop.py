"""The one training loop: a model, an objective and a structure."""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sfp.core.errors import UserError
from sfp.data.batching import batch_chunks
from sfp.data.groups import group_ids, group_pools
from sfp.devices import cuda
from sfp.methods.base.structure import Batch, Criterion, Structure, as_module
from sfp.methods.base.task import Task
from sfp.models.masks import plain_weights, weights_digest
from sfp.models.network import Network
from sfp.specs.run import PartSpec, Plugin, Role, kind_of
from sfp.store.plugins import stored_class
from sfp.store.runs import Run


class Objective(Criterion[SimpleNamespace], nn.Module):
    """ERM, and the base of a user's objective."""


def class_and_settings(role: Role, part: PartSpec, results: Path) -> tuple[Any, Any]:
    if not isinstance(part, Plugin):
        return as_module(kind_of(part)) if role == "objective" else kind_of(part), part
    found = stored_class(part.file, part.cls, results)
    base = Objective if role == "objective" else Structure
    if not issubclass(found, base):
        raise UserError(f"the plugin {part.cls} must be a subclass of sfp.{base.__name__}")
    return found, SimpleNamespace(**part.options)


class Trainer:
    def __init__(self, task: Task) -> None:
        self.task, self.settings, self.steps_done = task, task.spec.fitting, 0
        device = task.hardware.device
        torch.manual_seed(task.spec.seed)
        network = task.new_network()
        self.initial_digest = weights_digest(plain_weights(network))
        kind, settings = class_and_settings("structure", task.spec.structure, task.results)
        if kind.rewinds_to:
            self._check_rewind(task.parents[kind.rewinds_to])
        network.to(device)
        self.structure: Structure = kind(settings, network, task)
        self.model = self.structure.model
        self.helpers, own_optimizers = helpers_of(self.structure)
        self._attached = {*self.helpers, *own_optimizers}
        for module in self.helpers.values():
            module.to(device)
        modules = [each for part in (self.model, *self.helpers.values()) for each in part.modules()]
        self.networks = [each.in_fastest_layout() for each in modules if isinstance(each, Network)]
        self._forward = torch.compile(self.model) if self.settings.compile else self.model

        kind, settings = class_and_settings("objective", task.spec.objective, task.results)
        grouping = getattr(task.spec.objective, "groups", None)
        train = task.train_rows
        groups = group_pools(task.data, grouping, train) if grouping else [train]
        self.objective: Criterion = kind(settings, [len(rows) for rows in groups]).to(device)
        self._groups = torch.zeros_like(task.labels)
        if grouping:  # for every row, since DFR fits on validation rows; -1 if training lacks it
            ids = group_ids(task.data, grouping)
            numbers = np.full(ids.max() + 2, -1)
            numbers[[ids[rows[0]] for rows in groups]] = range(len(groups))
            self._groups = task.on_device(numbers[ids])
        drawn = [task.train_rows] if task.spec.takes_groups_whole else groups
        self._pools = self.structure.pools() or drawn

        self.optimizer = self._new_optimizer()
        self._base = [(group["lr"], group["weight_decay"]) for group in self.optimizer.param_groups]
        self.parameters = _parameters_of(self.optimizer)
        self._optimizers = {f"optimizer.{name}": each for name, each in own_optimizers.items()}
        self._optimizers["optimizer"] = self.optimizer

    def steps(self) -> Iterator[Tensor]:
        """Train on from `steps_done`, yielding each step's loss. No value is read back."""
        if self.structure.solved:
            self.steps_done = self.task.steps
            yield torch.zeros((), device=self.task.hardware.device)
            return
        task, size = self.task, self.settings.batch(len(self.task.train_rows))
        chunks = batch_chunks(self._pools, size, task.spec.seed, self.steps_done, task.steps)
        self.structure.start_training()
        for rows, images in task.loader.batches(chunks):
            step = self.steps_done
            self._schedule(step)
            scale = self.objective.scale(step)
            self.optimizer.zero_grad()
            loss = self._backward_in_passes(rows, images, step, scale)
            for parameter in self.parameters if self.settings.l2 else ():
                if parameter.grad is not None:
                    parameter.grad.add_(parameter.detach(), alpha=2 * self.settings.l2 * scale)
            if self.settings.clip:
                nn.utils.clip_grad_norm_(self.parameters, self.settings.clip)
            self.optimizer.step()
            with torch.no_grad():
                self.structure.after_step(step)
            self.steps_done += 1
            yield loss

    def _backward_in_passes(self, rows: Tensor, images: Tensor, step: int, scale: float) -> Tensor:
        """Take the gradient of a batch in `train.passes` parts, and return its mean loss."""
        passes = self.settings.passes
        if passes == 1:
            return self._backward(rows, images, step, scale)
        # Dealt out in turn, so that each part has its share of every pool.
        losses = [
            self._backward(rows[first::passes], images[first::passes], step, scale / passes)
            for first in range(passes)
        ]
        return torch.stack(losses).sum()

    def _backward(self, rows: Tensor, images: Tensor, step: int, scale: float) -> Tensor:
        """Add the gradient of these samples' loss, times `scale`, and return that loss."""
        task = self.task
        batch = Batch(rows, task.labels[rows], self._groups[rows])
        inputs, batch = self.structure.change_batch(task.training_inputs(images), batch, step)
        with task.hardware.autocast():
            logits = self._forward(inputs)
        loss = self.structure.loss(self.objective, logits, batch, step)
        if scale != 1:
            loss = loss * scale
        loss.backward()
        return loss.detach()

    def _schedule(self, step: int) -> None:
        factor = self.settings.rate_factor(step, self.task.steps)
        if self.objective.resets_optimizer(step):
            self.optimizer.state.clear()
        # AdamW's decay is no part of the loss, so it is not scaled with it.
        scale = 1 if self.settings.optimizer == "adamw" else self.objective.scale(step)
        for group, (lr, decay) in zip(self.optimizer.param_groups, self._base, strict=True):
            group["lr"], group["weight_decay"] = lr * factor, decay * scale

    def _new_optimizer(self) -> torch.optim.Optimizer:
        groups = self.structure.parameter_groups()
        groups[0]["params"] = [*groups[0]["params"], *self.objective.parameters()]
        options: dict[str, Any] = self.settings.model_dump(include={"lr", "weight_decay"})
        if self.settings.backbone_lr is not None:
            older = {p for network in self.networks for p in network.backbone_parameters()}
            slow = [p for p in groups[0]["params"] if p in older]
            groups[0]["params"] = [p for p in groups[0]["params"] if p not in older]
            groups.append({"params": slow, "lr": self.settings.backbone_lr})
        if self.settings.optimizer != "sgd":
            kind = torch.optim.Adam if self.settings.optimizer == "adam" else torch.optim.AdamW
            return kind(groups, betas=(self.settings.momentum, 0.999), fused=True, **options)
        return torch.optim.SGD(groups, momentum=self.settings.momentum, fused=True, **options)

    def _check_rewind(self, parent: Run) -> None:
        if parent.provenance["initial_weights"] != self.initial_digest:
            raise UserError(
                f"cannot rewind: the seed gives other initial weights here than it gave in "
                f"{parent.folder}. Another torch or kind of CPU made that run; delete it."
            )

    def state(self) -> dict[str, Tensor]:
        """Everything that the remaining steps depend on."""
        parts = self._live_state()
        parts["random"] = {"cpu": torch.get_rng_state()} | cuda.random_state()
        for name, optimizer in self._optimizers.items():
            parts[name] = {
                f"{number}/{key}": torch.as_tensor(value)
                for number, parameter in enumerate(_parameters_of(optimizer))
                for key, value in optimizer.state.get(parameter, {}).items()
                if value is not None
            }
        return {f"{part}/{key}": value for part in parts for key, value in parts[part].items()}

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor], steps_done: int) -> None:
        self.steps_done, live, optimizers = steps_done, self._live_state(), self._optimizers
        for path, value in state.items():
            part, key = path.split("/", 1)
            if part in live and key in live[part]:
                live[part][key].copy_(value)
            elif part == "structure":  # made during training
                self.structure.state[key] = value.to(self.task.hardware.device)
            elif part in optimizers:
                _restore_moment(optimizers[part], key, value)
        torch.set_rng_state(state["random/cpu"])
        cuda.restore_random_state({path.removeprefix("random/"): state[path] for path in state})

    def _live_state(self) -> dict[str, dict[str, Tensor]]:
        return {
            "model": self.model.state_dict(),
            "objective": self.objective.state_dict(),
            "structure": self.structure.state,
            **{f"helper.{name}": module.state_dict() for name, module in self.helpers.items()},
        }

    def check_helpers(self) -> None:
        """One that is made during training would be missing when a checkpoint is restored."""
        for name in set().union(*helpers_of(self.structure)) - self._attached:
            print(f"warning: make self.{name} in attach(), or a resumed run starts it afresh")


def helpers_of(structure: Structure) -> tuple[dict[str, nn.Module], dict[str, Any]]:
    """The modules outside its model, and the optimisers, that a structure holds as attributes."""
    held: dict[str, Any] = {}
    for name, value in vars(structure).items():
        several = list(value.values()) if isinstance(value, dict) else value
        held[name] = value
        if isinstance(several, list | tuple):
            held |= {f"{name}.{n}": each for n, each in enumerate(several)}
    inside = set(structure.model.modules())
    return (
        {k: each for k, each in held.items() if isinstance(each, nn.Module) and each not in inside},
        {k: each for k, each in held.items() if isinstance(each, torch.optim.Optimizer)},
    )


def _parameters_of(optimizer: torch.optim.Optimizer) -> list[nn.Parameter]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _restore_moment(optimizer: torch.optim.Optimizer, key: str, value: Tensor) -> None:
    number, name = key.split("/")
    parameter = _parameters_of(optimizer)[int(number)]
    if name == "step" and not optimizer.defaults.get("fused"):  # torch keeps that on the CPU
        optimizer.state[parameter][name] = value.clone()
        return
    # Fused optimisers walk memory in order: moments need their parameter's layout.
    like = parameter if value.shape == parameter.shape else value
    optimizer.state[parameter][name] = torch.empty_like(like, device=parameter.device).copy_(value)
