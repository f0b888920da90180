"""What a run works with: its spec, data, hardware and parents."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from sfp.data.batches import transforms
from sfp.data.batches.loader import Loader
from sfp.data.batches.view import View, view_of
from sfp.models.network import Network
from sfp.specs.run import RunSpec
from sfp.store.datasets import Dataset
from sfp.store.features import features_folder
from sfp.store.runs import Run
from sfp.store.weights import read_backbone, weights_file


class Device(Protocol):
    @property
    def device(self) -> torch.device: ...

    @property
    def bf16(self) -> bool: ...

    @property
    def name(self) -> str: ...

    def autocast(self) -> AbstractContextManager[Any]: ...


@dataclass
class Task:
    spec: RunSpec
    data: Dataset
    hardware: Device
    results: Path
    parents: dict[str, Run] = field(default_factory=dict)

    @cached_property
    def train_rows(self) -> np.ndarray:
        return self.data.rows("train")

    @cached_property
    def steps(self) -> int:
        return self.spec.length(len(self.train_rows))

    @cached_property
    def weights(self) -> Path | None:
        key = self.spec.model.weights
        return weights_file(key, self.results) if key else None

    @cached_property
    def backbone(self) -> dict[str, Any] | None:
        return read_backbone(self.weights) if self.weights and self.spec.model.backbone else None

    @cached_property
    def view(self) -> View:
        return view_of(self.spec, self.data, self.backbone)

    @property
    def size(self) -> int:
        return self.view.size

    @cached_property
    def features(self) -> np.ndarray:
        """Of a frozen model, for every row."""
        return np.asarray(np.load(features_folder(self.spec, self.results) / "features.npy", "c"))

    @cached_property
    def labels(self) -> Tensor:
        return self.on_device(self.data.column("label"))

    @cached_property
    def loader(self) -> Loader:
        return Loader(
            self.features if self.spec.model.frozen else self.data.images, self.hardware.device
        )

    def on_device(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values).to(self.hardware.device)

    def new_network(self) -> Network:
        """Built on the CPU, so that a seed gives the same weights for every device."""
        model, frozen = self.spec.model, bool(self.spec.model.frozen)
        shape = (self.data.images.shape[1], self.size, len(self.data.meta.classes))
        network = Network(model, *shape, self.weights, self.results, self.backbone, frozen)
        if frozen:
            train = torch.from_numpy(
                self.features[self.train_rows[:: 1 + len(self.train_rows) // 5000]]
            )
            spread = train.std(0) * train.shape[1] ** 0.5
            state = {
                "mean": train.mean(0),
                "scale": 1 / spread.clamp(min=0.01 * spread.mean() + 1e-8),
            }
            network.body.get_submodule("standardise").load_state_dict(state)
        return network

    def training_inputs(self, images: Tensor) -> Tensor:
        augment = self.spec.fitting.augment
        augment = self.data.meta.augment if augment == "auto" else augment
        if augment == "none" or self.spec.model.frozen:
            return self.inputs(images)
        return transforms.augmented(images, self.size, jitter=augment == "domainbed")

    def inputs(self, images: Tensor) -> Tensor:
        return images if self.spec.model.frozen else transforms.plain(images, *self.view)

    def passes(self, model: nn.Module, rows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows and logits of unaugmented images, a batch at a time, in evaluation mode."""
        model.eval()
        # A CPU is fastest while a batch's feature maps fit its cache; a GPU wants to be filled.
        pixels = 2**18 if self.hardware.device.type == "cpu" else 2**21
        count = 4096 if self.spec.model.frozen else max(16, pixels // self.size**2)
        for batch, images in self.loader.in_order(rows, count):
            with torch.no_grad():
                inputs = self.inputs(images)
                with self.hardware.autocast():
                    logits = model(inputs)
            yield batch, logits

    def logits(self, model: nn.Module, rows: np.ndarray) -> Tensor:
        parts = [logits for _, logits in self.passes(model, rows)]
        return torch.cat(parts).cpu() if parts else torch.empty(0, len(self.data.meta.classes))
