"""What a run works with: its spec, data, hardware and parents."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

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
from sfp.models.backbones import About
from sfp.models.network import Network
from sfp.specs.run import RunSpec
from sfp.specs.scoring import Counts, Rule
from sfp.store.datasets import Dataset
from sfp.store.freshness import features_folder
from sfp.store.runs import Run
from sfp.store.weights import read_backbone, weights_file

# In a batch that is only scored. A CPU is fastest while the feature maps fit its cache, and a GPU
# wants to be filled.
PIXELS_ON_CPU = 2**18
PIXELS_ON_GPU = 2**21
FEWEST_IMAGES = 16
FEATURE_ROWS = 4096


@dataclass
class Task:
    """The task of a whole network, which is fed images. `task_for` makes this or a `HeadTask`.

    Attributes:
        spec: The run's settings.
        data: The dataset, with any held-out domain as its test split.
        hardware: The device and the precision.
        results: The folder that holds weights, features and plug-ins.
        parents: The finished earlier stages, by role.
    """

    on_features: ClassVar[bool] = False

    spec: RunSpec
    data: Dataset
    hardware: Hardware
    results: Path
    parents: dict[str, Run] = field(default_factory=dict)

    @cached_property
    def train_rows(self) -> np.ndarray:
        """The dataset's rows that are trained on."""
        return self.data.rows("train")

    @property
    def all_rows(self) -> np.ndarray:
        """Every row of the dataset."""
        return np.arange(len(self.data.index))

    @property
    def class_count(self) -> int:
        """How many classes the dataset has."""
        return len(self.data.meta.classes)

    @cached_property
    def steps(self) -> int:
        """The length of this run."""
        return self.spec.length(len(self.train_rows))

    @cached_property
    def weights(self) -> Path | None:
        """The file of any pretrained weights."""
        key = self.spec.model.weights
        return weights_file(key, self.results) if key else None

    @cached_property
    def backbone(self) -> About | None:
        """What is known of the pretrained backbone, if there is one."""
        if self.weights and self.spec.model.backbone:
            return read_backbone(self.weights)
        return None

    @cached_property
    def view(self) -> View:
        """How a stored image is cropped and resized for the network."""
        return view_of(self.spec, self.data, self.backbone)

    @property
    def size(self) -> int:
        """The side of the images that the network sees."""
        return self.view.size

    @cached_property
    def labels(self) -> Tensor:
        """Every row's class, on the device."""
        return self.on_device(self.data.column("label"))

    @cached_property
    def loader(self) -> Loader:
        """What brings the inputs of any rows to the device."""
        room = self.hardware.room_for_data()
        return Loader(self._stored_inputs(), self.hardware.device, room)

    def _stored_inputs(self) -> np.ndarray:
        return self.data.images

    def _rows_at_once(self) -> int:
        """Say how many rows are scored in one batch."""
        on_cpu = self.hardware.device.type == "cpu"
        pixels = PIXELS_ON_CPU if on_cpu else PIXELS_ON_GPU
        return max(FEWEST_IMAGES, pixels // self.size**2)

    def on_device(self, values: np.ndarray) -> Tensor:
        """Return an array as a tensor beside the network."""
        return torch.tensor(values).to(self.hardware.device)

    def new_network(self) -> Network:
        """Build a network on the CPU, so that a seed gives the same weights for every device."""
        return Network(
            self.spec.model,
            channels=self.data.images.shape[1],
            size=self.size,
            classes=self.class_count,
            weights=self.weights,
            results=self.results,
            backbone=self.backbone,
            on_features=self.on_features,
        )

    def training_inputs(self, images: Tensor) -> Tensor:
        """Turn stored images into what the network trains on, with any augmentation."""
        augment = self.spec.fitting.augment
        if augment == "auto":
            augment = self.data.meta.augment
        if augment == "none" or self.on_features:
            return self.inputs(images)
        return transforms.augmented(images, self.size, jitter=augment == "domainbed")

    def inputs(self, images: Tensor) -> Tensor:
        """Turn stored images into what the network is scored on."""
        return transforms.plain(images, *self.view)

    def score(self, rule: Rule, rows: np.ndarray, correct: np.ndarray) -> float:
        """Score predictions under a selection rule. The result is NaN if they cannot decide.

        Args:
            rule: The selection rule.
            rows: The rows that were predicted.
            correct: Whether each was predicted rightly.
        """
        labels = self._columns_for_rules["labels"]
        parts = self._columns_for_rules[rule.reads]
        counts = Counts(
            correct=correct,
            count=np.ones(len(rows)),
            label=labels[rows],
            part=parts[rows],
        )
        return rule.of(counts, labels[self.train_rows])

    @cached_property
    def _columns_for_rules(self) -> dict[str, np.ndarray]:
        """Each thing that a rule may read of a row."""
        columns = {
            "labels": self.data.column("label"),
            "groups": metric_groups(self.data.index),
        }
        if "selection" in self.parents:
            split = self.parents["selection"].outputs()
            columns["sides"] = split["side"]
        return columns

    def passes(self, model: nn.Module, rows: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the rows and logits of each batch of unaugmented images, in evaluation mode."""
        model.eval()
        batches = self.loader.in_order(rows, self._rows_at_once())
        for batch, images in batches:
            with torch.no_grad():
                inputs = self.inputs(images)
                with self.hardware.autocast():
                    logits = model(inputs)
            yield batch, logits

    def logits(self, model: nn.Module, rows: np.ndarray) -> Tensor:
        """Return a model's logits for these rows' unaugmented images, on the CPU."""
        parts = [logits for _, logits in self.passes(model, rows)]
        if not parts:
            return torch.empty(0, self.class_count)
        return torch.cat(parts).cpu()

    def last_layer_inputs(self, network: Network, rows: np.ndarray) -> Tensor:
        """Return the features that the classifier reads for these rows, on the CPU."""
        parts = []

        def keep(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            features = inputs[0].float()
            parts.append(features.cpu())

        with network.classifier.register_forward_pre_hook(keep):
            self.logits(network, rows)
        return torch.cat(parts)

    def raw_features(self, network: Network) -> Tensor:
        """Return every row's features as the network gives them, on the CPU."""
        return self.last_layer_inputs(network, self.all_rows)


class HeadTask(Task):
    """The task of a frozen backbone's head, which is fed stored features and sees no image."""

    on_features = True

    @property
    def _features_file(self) -> Path:
        return features_folder(self.spec, self.results) / "features.npy"

    @cached_property
    def axes(self) -> Path:
        """The file that standardises the features, which is made if it is not yet there."""
        source = read_json(self._features_file.with_name("meta.json"))
        turned = self.spec.model.gates
        deciding = [source["digest"], source["inputs"], self.spec.holdout, turned]
        key = digest(deciding)
        path = weights_file(f"axes-{key}", self.results)
        store_axes(self._features_file, self.train_rows, turned, path)
        return path

    def _stored_inputs(self) -> np.ndarray:
        shared = in_axes(self._features_file, self.axes)
        return shared.copy() if self.spec.has_plugin else shared  # a plug-in might change them

    def _rows_at_once(self) -> int:
        return FEATURE_ROWS

    def raw_features(self, network: Network) -> Tensor:
        """Return every row's features as the backbone gave them."""
        return torch.from_numpy(np.load(self._features_file))

    def inputs(self, images: Tensor) -> Tensor:
        """Pass features on as they are."""
        return images


def task_for(
    spec: RunSpec,
    data: Dataset,
    hardware: Hardware,
    results: Path,
    parents: dict[str, Run],
) -> Task:
    """Make the kind of task that suits a run's model."""
    kind = HeadTask if spec.model.frozen else Task
    return kind(spec, data, hardware, results, parents)
