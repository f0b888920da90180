"""The one training loop: a model, an objective and a structure."""

from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sfp.core.errors import UserError
from sfp.data.batching import batch_chunks
from sfp.data.groups import group_column, group_ids, group_pools
from sfp.devices import cuda
from sfp.methods.base.structure import Batch, Criterion, Structure, as_module
from sfp.methods.base.task import Task
from sfp.models.masks import plain_weights, weights_digest
from sfp.models.network import Network
from sfp.specs.run import PartSpec, Plugin, Role, kind_of
from sfp.store.plugins import stored_class
from sfp.store.runs import Run
from sfp.training.optimizer import (
    moments_of,
    new_optimizer,
    parameters_of,
    restore_moment,
    with_own_rate,
)

T = TypeVar("T")


class Objective(Criterion[SimpleNamespace], nn.Module):
    """The base of a user's objective. As it stands, it is ERM.

    Args:
        settings: The plug-in's `options`, as attributes.
        sizes: The number of training samples in each group.
    """


class Trainer:
    """Builds a run's network, structure, objective and optimiser, and takes its steps.

    Attributes:
        settings: The run's `train`, as its structure adjusts it.
        model: What is trained: the network, unless the structure wraps it.
        helpers: The other modules that the structure holds, by name.
        parameters: All that the optimiser trains.
        initial_digest: Of the network's weights before anything touched them.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        self.settings = task.spec.fitting
        self.steps_done = 0

        torch.manual_seed(task.spec.seed)
        network = task.new_network()
        self.initial_digest = weights_digest(plain_weights(network))
        self.structure = self._new_structure(network)
        self.model = self.structure.model
        self.helpers = _held_modules(self.structure)
        self.networks = self._place_modules()
        self._watch_features()
        self._forward: Callable[[Tensor], Tensor] = self.model
        if self.settings.compile:
            torch.compiler.reset()  # a graph kept from an earlier run would skip this one's hooks
            self._forward = torch.compile(self.model)

        groups = _training_groups(task)
        self.objective = self._new_objective(groups)
        self._groups = task.on_device(_group_numbers(task, groups))
        self._envs = _environments(task)
        self.pools = self.structure.pools() or self._pools_of_objective(groups)

        self.optimizer = self._new_optimizer()
        self.parameters = parameters_of(self.optimizer)
        self._first_groups = [dict(group) for group in self.optimizer.param_groups]
        self._own_optimizers = _held(self.structure, Optimizer)

    # Building

    def _new_structure(self, network: Network) -> Structure:
        task = self.task
        kind, settings = _class_and_settings("structure", task.spec.structure, task.results)
        if kind.rewinds_to:
            self._check_rewind(task.parents[kind.rewinds_to])
        network = network.to(task.hardware.device)
        structure: Structure = kind(settings, network, task)
        return structure

    def _check_rewind(self, parent: Run) -> None:
        """Refuse a parent that did not start from this run's initial weights."""
        if parent.provenance["initial_weights"] != self.initial_digest:
            raise UserError(
                f"cannot rewind: the seed gives other initial weights here than it gave in "
                f"{parent.folder}. Another torch or kind of CPU made that run; delete it."
            )

    def _place_modules(self) -> list[Network]:
        """Move the helpers to the device, and return every network, in its fastest layout."""
        modules = list(self.model.modules())
        for helper in self.helpers.values():
            helper.to(self.task.hardware.device)
            modules += helper.modules()
        networks = [module for module in modules if isinstance(module, Network)]
        return [network.in_fastest_layout() for network in networks]

    def _watch_features(self) -> None:
        """Keep what the classifier last read, if the structure has a penalty on it."""
        self._features: Tensor | None = None
        if type(self.structure).feature_penalty is Structure.feature_penalty:
            return

        def keep(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            self._features = inputs[0]

        self.structure.network.classifier.register_forward_pre_hook(keep)

    def _new_objective(self, groups: list[np.ndarray]) -> Criterion:
        task = self.task
        kind, settings = _class_and_settings("objective", task.spec.objective, task.results)
        sizes = [len(rows) for rows in groups]
        objective = kind(settings, sizes)
        objective.inspect_groups(task.data, groups)
        placed: Criterion = objective.to(task.hardware.device)
        return placed

    def _pools_of_objective(self, groups: list[np.ndarray]) -> list[np.ndarray]:
        """Return the sets of rows that share each batch evenly, where the structure has none."""
        if self.objective.draws_groups_evenly and not self.task.spec.takes_groups_whole:
            return groups
        return [self.task.train_rows]

    def _new_optimizer(self) -> Optimizer:
        """Make one optimiser for the structure's parameters and the objective's."""
        groups = self.structure.parameter_groups()
        first = groups[0]
        first["params"] = [*first["params"], *self.objective.parameters()]
        if self.settings.backbone_lr is not None:
            backbones = set()
            for network in self.networks:
                backbones.update(network.backbone_parameters())
            groups = with_own_rate(groups, backbones, self.settings.backbone_lr)
        return new_optimizer(groups, self.settings)

    # Training

    def steps(self) -> Iterator[Tensor]:
        """Train on from `steps_done`, and yield each step's loss. No value is read back."""
        task = self.task
        if self.structure.solved:
            self.steps_done = task.steps
            yield torch.zeros((), device=task.hardware.device)
            return
        batch_size = self.settings.batch(len(task.train_rows))
        chunks = batch_chunks(
            self.pools,
            size=batch_size,
            seed=task.spec.seed,
            start=self.steps_done,
            stop=task.steps,
        )
        self.structure.start_training()
        for rows, images in task.loader.batches(chunks):
            loss = self._step(rows, images, self.steps_done)
            self.steps_done += 1
            yield loss

    def _step(self, rows: Tensor, images: Tensor, step: int) -> Tensor:
        """Update the weights by one batch, and return its loss."""
        scale = self.objective.scale(step)
        self._schedule(step, scale)
        self.optimizer.zero_grad()
        loss = self._backward_in_passes(rows, images, step, scale)
        if self.settings.l2:
            self._add_gradient_of_l2(scale)
        if self.settings.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.settings.clip)
        self.optimizer.step()
        with torch.no_grad():
            self.structure.after_step(step)
        return loss

    def _schedule(self, step: int, scale: float) -> None:
        """Set the rates and the decay for a step whose loss is multiplied by `scale`."""
        if self.objective.resets_optimizer(step):
            self.optimizer.state.clear()
        rate_factor = self.settings.rate_factor(step, self.task.steps)
        # AdamW's decay is no part of the loss, so it is not scaled with it.
        decay_factor = 1 if self.settings.optimizer == "adamw" else scale
        groups = self.optimizer.param_groups
        for group, first in zip(groups, self._first_groups, strict=True):
            group["lr"] = first["lr"] * rate_factor
            group["weight_decay"] = first["weight_decay"] * decay_factor

    def _backward_in_passes(self, rows: Tensor, images: Tensor, step: int, scale: float) -> Tensor:
        """Take the gradient of a batch in `train.passes` parts, and return its mean loss."""
        passes = self.settings.passes
        if passes == 1:
            return self._backward(rows, images, step, scale)
        losses = []
        for first in range(passes):
            part = slice(first, None, passes)  # dealt in turn, so it has its share of every pool
            loss = self._backward(
                rows=rows[part],
                images=images[part],
                step=step,
                scale=scale / passes,
            )
            losses.append(loss)
        return torch.stack(losses).sum()

    def _backward(self, rows: Tensor, images: Tensor, step: int, scale: float) -> Tensor:
        """Add the gradient of these samples' loss, times `scale`, and return that loss."""
        task = self.task
        envs = None if self._envs is None else self._envs[rows]
        batch = Batch(
            rows=rows,
            labels=task.labels[rows],
            groups=self._groups[rows],
            envs=envs,
        )
        inputs = task.training_inputs(images)
        inputs, batch = self.structure.change_batch(inputs, batch, step)
        with task.hardware.autocast():
            logits = self._forward(inputs)
        loss = self._loss(logits, batch, step)
        if scale != 1:
            loss = loss * scale
        loss.backward()
        return loss.detach()

    def _loss(self, logits: Tensor, batch: Batch, step: int) -> Tensor:
        """Return the structure's loss, with any penalty on the features behind these logits."""
        features = self._features  # read now, since a hook may run the network again
        loss = self.structure.loss(self.objective, logits, batch, step)
        if features is None:
            return loss
        features = features.float().flatten(1)
        penalty = self.structure.feature_penalty(features, batch, step)
        return loss if penalty is None else loss + penalty

    def _add_gradient_of_l2(self, scale: float) -> None:
        """Add it by hand, which is quicker than putting the squared norm in the loss."""
        factor = 2 * self.settings.l2 * scale
        for parameter in self.parameters:
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach(), alpha=factor)

    # Checkpoints

    def state(self) -> dict[str, Tensor]:
        """Return everything that the remaining steps depend on, under keys such as `model/KEY`."""
        parts = self._live_state()
        parts["random"] = {"cpu": torch.get_rng_state()} | cuda.random_state()
        for name, optimizer in self._optimizers().items():
            parts[name] = moments_of(optimizer)

        state: dict[str, Tensor] = {}
        for part, tensors in parts.items():
            for key, tensor in tensors.items():
                state[f"{part}/{key}"] = tensor
        return state

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor], steps_done: int) -> None:
        """Go on from what `state` returned after this many steps."""
        self.steps_done = steps_done
        live = self._live_state()
        optimizers = self._optimizers()
        random_state = {}
        for path, tensor in state.items():
            part, key = path.split("/", 1)
            if key in live.get(part, ()):
                live[part][key].copy_(tensor)
            elif part == "structure":  # made during training
                self.structure.state[key] = tensor.to(self.task.hardware.device)
            elif part in optimizers:
                restore_moment(optimizers[part], key, tensor)
            elif part == "random":
                random_state[key] = tensor
        torch.set_rng_state(random_state["cpu"])
        cuda.restore_random_state(random_state)

    def _live_state(self) -> dict[str, dict[str, Tensor]]:
        """Return the tensors that are restored in place, by part."""
        parts = {
            "model": self.model.state_dict(),
            "objective": self.objective.state_dict(),
            "structure": self.structure.state,
        }
        for name, helper in self.helpers.items():
            parts[f"helper.{name}"] = helper.state_dict()
        return parts

    def _optimizers(self) -> dict[str, Optimizer]:
        """Return every optimiser, under the name of its part of a checkpoint."""
        optimizers = {}
        for name, optimizer in self._own_optimizers.items():
            optimizers[f"optimizer.{name}"] = optimizer
        optimizers["optimizer"] = self.optimizer
        return optimizers

    def check_helpers(self) -> None:
        """Warn of a module or an optimiser that was made in training, which no checkpoint has."""
        modules = _held_modules(self.structure)
        optimizers = _held(self.structure, Optimizer)
        held_now = {*modules, *optimizers}
        held_at_first = {*self.helpers, *self._own_optimizers}
        for name in sorted(held_now - held_at_first):
            print(f"warning: make self.{name} in attach(), or a resumed run starts it afresh")


def _class_and_settings(role: Role, part: PartSpec, results: Path) -> tuple[Any, object]:
    """Find the class of an objective or a structure, and the settings that it is given."""
    if not isinstance(part, Plugin):
        kind = kind_of(part)
        if role == "objective":
            return as_module(kind), part
        return kind, part
    kind = stored_class(part.file, part.cls, results)
    base = Objective if role == "objective" else Structure
    if not issubclass(kind, base):
        raise UserError(f"the plugin {part.cls} must be a subclass of sfp.{base.__name__}")
    return kind, SimpleNamespace(**part.options)


def _training_groups(task: Task) -> list[np.ndarray]:
    """Return the training rows of each of the objective's groups, which by default is one."""
    grouping = getattr(task.spec.objective, "groups", None)
    if not grouping:
        return [task.train_rows]
    return group_pools(task.data, grouping, task.train_rows)


def _group_numbers(task: Task, groups: list[np.ndarray]) -> np.ndarray:
    """Give every row of the dataset its place in `groups`, or -1 if training lacks its group."""
    grouping = getattr(task.spec.objective, "groups", None)
    if not grouping:
        return np.zeros_like(task.all_rows)
    ids = group_ids(task.data, grouping)
    numbers = np.full_like(ids, -1)
    for number, rows in enumerate(groups):
        group_id = ids[rows[0]]
        numbers[ids == group_id] = number
    return numbers


def _environments(task: Task) -> Tensor | None:
    """Return every row's environment, or whatever the structure's `groups` names in its place."""
    grouping = getattr(task.spec.structure, "groups", None)
    column = group_column(task.data, grouping) if grouping else "env"
    if column not in task.data.index:
        return None
    return task.on_device(task.data.column(column))


def _held(structure: Structure, kind: type[T]) -> dict[str, T]:
    """Find a structure's attributes of one type, also inside its lists, tuples and dicts."""
    found = {}
    for name, value in vars(structure).items():
        found[name] = value
        if isinstance(value, dict):
            value = list(value.values())
        if isinstance(value, list | tuple):
            for number, item in enumerate(value):
                found[f"{name}.{number}"] = item
    held = {}
    for name, value in found.items():
        if isinstance(value, kind):
            held[name] = value
    return held


def _held_modules(structure: Structure) -> dict[str, nn.Module]:
    """Find the modules that a structure holds outside its model."""
    inside = set(structure.model.modules())
    held = _held(structure, nn.Module)
    return {name: module for name, module in held.items() if module not in inside}
