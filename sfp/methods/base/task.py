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

from sfp.core.files import digest, read_json
from sfp.data.batches import transforms
from sfp.data.batches.loader import Loader
from sfp.data.batches.view import View, view_of
from sfp.models.axes import in_axes, store_axes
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
    def axes(self) -> Path | None:
        """The file that standardises a frozen model's features."""
        if not self.spec.model.frozen:
            return None
        folder, turned = features_folder(self.spec, self.results), self.spec.model.gates
        source = read_json(folder / "meta.json")
        key = digest([source["digest"], source["inputs"], self.spec.holdout, turned])
        path = weights_file(f"axes-{key}", self.results)
        if not path.exists():
            store_axes(folder / "features.npy", self.train_rows, turned, path)
        return path

    @cached_property
    def labels(self) -> Tensor:
        return self.on_device(self.data.column("label"))

    @cached_property
    def loader(self) -> Loader:
        if not self.axes:
            return Loader(self.data.images, self.hardware.device)
        features = features_folder(self.spec, self.results) / "features.npy"
        return Loader(in_axes(features, self.axes), self.hardware.device)

    def on_device(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values).to(self.hardware.device)

    def new_network(self) -> Network:
        """Built on the CPU, so that a seed gives the same weights for every device."""
        model, frozen = self.spec.model, bool(self.spec.model.frozen)
        shape = (self.data.images.shape[1], self.size, len(self.data.meta.classes))
        return Network(model, *shape, self.weights, self.results, self.backbone, frozen)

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

    def last_layer_inputs(self, network: Network, rows: np.ndarray) -> Tensor:
        """The features that the classifier reads, on the CPU."""
        parts: list[Tensor] = []
        last = network.weighted_layers()[-1]
        with last.register_forward_pre_hook(lambda _, given: parts.append(given[0].float().cpu())):
            self.logits(network, rows)
        return torch.cat(parts)

    def logits(self, model: nn.Module, rows: np.ndarray) -> Tensor:
        parts = [logits for _, logits in self.passes(model, rows)]
        return torch.cat(parts).cpu() if parts else torch.empty(0, len(self.data.meta.classes))
