"""The one training loop: a model, an objective and a structure."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sfp.core.errors import UserError
from sfp.data.batches.sampler import batch_chunks
from sfp.data.groups import group_ids, group_pools
from sfp.methods.base.objective import Criterion
from sfp.methods.base.plugins import class_and_settings
from sfp.methods.base.structure import Batch, Structure
from sfp.methods.base.task import Task
from sfp.models.state import plain_weights, weights_digest
from sfp.store.runs import Run

FUSED = True  # one kernel updates every parameter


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
        if task.spec.model.name != "plugin":  # its views may need the default layout
            self.model.to(memory_format=torch.channels_last)
        self._forward = torch.compile(self.model) if self.settings.compile else self.model

        kind, settings = class_and_settings("objective", task.spec.objective, task.results)
        grouping = getattr(task.spec.objective, "groups", None)
        groups = (
            group_pools(task.data, grouping, task.train_rows) if grouping else [task.train_rows]
        )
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
        self.parameters = [p for group in self.optimizer.param_groups for p in group["params"]]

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
            inputs = task.training_inputs(images)
            with task.hardware.autocast():
                logits = self._forward(inputs)
            batch = Batch(rows, task.labels[rows], self._groups[rows])
            loss = self.structure.loss(self.objective, logits, batch, step)
            if (scale := self.objective.scale(step)) != 1:
                loss = loss * scale
            self.optimizer.zero_grad()
            loss.backward()
            if self.settings.clip:
                nn.utils.clip_grad_norm_(self.parameters, self.settings.clip)
            self.optimizer.step()
            with torch.no_grad():
                self.structure.after_step(step)
            self.steps_done += 1
            yield loss.detach()

    def _schedule(self, step: int) -> None:
        factor = self.settings.rate_factor(step, self.task.steps)
        if self.objective.resets_optimizer(step):
            self.optimizer.state.clear()
        for group, (lr, decay) in zip(self.optimizer.param_groups, self._base, strict=True):
            group["lr"], group["weight_decay"] = lr * factor, decay * self.objective.scale(step)

    def _new_optimizer(self) -> torch.optim.Optimizer:
        groups = self.structure.parameter_groups()
        groups[0]["params"] = [*groups[0]["params"], *self.objective.parameters()]
        options: dict[str, Any] = self.settings.model_dump(include={"lr", "weight_decay"})
        if self.settings.backbone_lr is not None:
            older = set(self.structure.network.backbone_parameters())
            slow = [p for p in groups[0]["params"] if p in older]
            groups[0]["params"] = [p for p in groups[0]["params"] if p not in older]
            groups.append({"params": slow, "lr": self.settings.backbone_lr})
        if self.settings.optimizer != "sgd":
            kind = torch.optim.Adam if self.settings.optimizer == "adam" else torch.optim.AdamW
            return kind(groups, fused=FUSED, **options)
        return torch.optim.SGD(groups, momentum=self.settings.momentum, fused=FUSED, **options)

    def _check_rewind(self, parent: Run) -> None:
        if parent.provenance["initial_weights"] != self.initial_digest:
            raise UserError(
                f"cannot rewind: the seed gives other initial weights here than it gave in "
                f"{parent.folder}. Another torch or kind of CPU made that run; delete it."
            )

    def state(self) -> dict[str, Tensor]:
        """Everything that the remaining steps depend on."""
        random = {"cpu": torch.get_rng_state()}
        if self.task.hardware.device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state()
        moments = {
            f"{number}/{name}": value
            for number, parameter in enumerate(self.parameters)
            for name, value in self.optimizer.state.get(parameter, {}).items()
            if value is not None
        }
        parts = self._live_state() | {"optimizer": moments, "random": random}
        return {f"{part}/{key}": value for part in parts for key, value in parts[part].items()}

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor], steps_done: int) -> None:
        self.steps_done, live = steps_done, self._live_state()
        for path, value in state.items():
            part, key = path.split("/", 1)
            if part in live and key in live[part]:
                live[part][key].copy_(value)
            elif part == "structure":  # made during training
                self.structure.state[key] = value.to(self.task.hardware.device)
            elif part == "optimizer":
                number, name = key.split("/")
                parameter = self.parameters[int(number)]
                # Fused optimisers walk memory in order: moments need their parameter's layout.
                like = parameter if value.shape == parameter.shape else value
                restored = torch.empty_like(like, device=parameter.device).copy_(value)
                self.optimizer.state[parameter][name] = restored
        torch.set_rng_state(state["random/cpu"])
        if "random/cuda" in state and self.task.hardware.device.type == "cuda":
            torch.cuda.set_rng_state(state["random/cuda"])

    def _live_state(self) -> dict[str, dict[str, Tensor]]:
        return {
            "model": self.model.state_dict(),
            "objective": self.objective.state_dict(),
            "structure": self.structure.state,
        }
