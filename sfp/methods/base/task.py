"""What a run works with: its spec, data, hardware and parents."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from sfp.core.files import digest, read_json
from sfp.data import transforms
from sfp.data.batching import Loader
from sfp.data.groups import metric_groups
from sfp.data.transforms import View, view_of
from sfp.devices.hardware import Hardware
from sfp.models.axes import in_axes, store_axes
from sfp.models.network import Network
from sfp.specs.run import RunSpec
from sfp.specs.scoring import Counts, Rule
from sfp.store.datasets import Dataset
from sfp.store.freshness import features_folder
from sfp.store.runs import Run
from sfp.store.weights import read_backbone, weights_file


@dataclass
class Task:
    """Of a whole network, which is fed images. `task_for` makes this or a `HeadTask`."""

    on_features: ClassVar[bool] = False

    spec: RunSpec
    data: Dataset
    hardware: Hardware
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
    def labels(self) -> Tensor:
        return self.on_device(self.data.column("label"))

    @cached_property
    def loader(self) -> Loader:
        return Loader(self._stored_inputs(), self.hardware.device, self.hardware.room_for_data())

    def _stored_inputs(self) -> np.ndarray:
        return self.data.images

    def _rows_at_once(self) -> int:
        # A CPU is fastest while a batch's feature maps fit its cache; a GPU wants to be filled.
        pixels = 2**18 if self.hardware.device.type == "cpu" else 2**21
        return max(16, pixels // self.view.size**2)

    def on_device(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values).to(self.hardware.device)

    def new_network(self) -> Network:
        """Built on the CPU, so that a seed gives the same weights for every device."""
        shape = (self.data.images.shape[1], self.view.size, len(self.data.meta.classes))
        model = self.spec.model
        return Network(model, *shape, self.weights, self.results, self.backbone, self.on_features)

    def training_inputs(self, images: Tensor) -> Tensor:
        augment = "none" if self.on_features else self.spec.fitting.augment
        augment = self.data.meta.augment if augment == "auto" else augment
        if augment == "none":
            return self.inputs(images)
        return transforms.augmented(images, self.view.size, jitter=augment == "domainbed")

    def inputs(self, images: Tensor) -> Tensor:
        return transforms.plain(images, *self.view)

    def score(self, rule: Rule, rows: np.ndarray, correct: np.ndarray) -> float:
        """Of answers to these rows, under a selection rule. NaN if they cannot decide."""
        labels = self._parts["labels"]
        counts = Counts(correct, np.ones(len(rows)), labels[rows], self._parts[rule.reads][rows])
        return rule.of(counts, labels[self.train_rows])

    @cached_property
    def _parts(self) -> dict[str, Any]:
        """What a rule may read of each row."""
        sides = self.parents["selection"].outputs()["side"] if "selection" in self.parents else None
        groups = metric_groups(self.data.index)
        return {"labels": self.data.column("label"), "groups": groups, "sides": sides}

    def passes(self, model: nn.Module, rows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """Rows and logits of unaugmented images, a batch at a time, in evaluation mode."""
        model.eval()
        for batch, images in self.loader.in_order(rows, self._rows_at_once()):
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

    def raw_features(self, network: Network) -> Tensor:
        """Of every row, as the pretrained network gives them, on the CPU."""
        return self.last_layer_inputs(network, np.arange(len(self.data.index)))

    def logits(self, model: nn.Module, rows: np.ndarray) -> Tensor:
        parts = [logits for _, logits in self.passes(model, rows)]
        return torch.cat(parts).cpu() if parts else torch.empty(0, len(self.data.meta.classes))


class HeadTask(Task):
    """Of a frozen backbone's head, which is fed stored features and never sees an image."""

    on_features = True

    @cached_property
    def axes(self) -> Path:
        folder, turned = features_folder(self.spec, self.results), self.spec.model.gates
        source = read_json(folder / "meta.json")
        key = digest([source["digest"], source["inputs"], self.spec.holdout, turned])
        path = weights_file(f"axes-{key}", self.results)
        store_axes(folder / "features.npy", self.train_rows, turned, path)
        return path

    def _stored_inputs(self) -> np.ndarray:
        features = in_axes(features_folder(self.spec, self.results) / "features.npy", self.axes)
        return features.copy() if self.spec.has_plugin else features  # other runs share them

    def _rows_at_once(self) -> int:
        return 4096

    def raw_features(self, network: Network) -> Tensor:
        return torch.from_numpy(np.load(features_folder(self.spec, self.results) / "features.npy"))

    def inputs(self, images: Tensor) -> Tensor:
        return images


def task_for(
    spec: RunSpec, data: Dataset, hardware: Hardware, results: Path, parents: dict[str, Run]
) -> Task:
    return (HeadTask if spec.model.frozen else Task)(spec, data, hardware, results, parents)
