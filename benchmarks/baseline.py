"""The field's usual loop: fp32, default layout, a DataLoader, and transforms for each sample."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import transforms

from sfp.data.batching import batch_chunks
from sfp.methods.base.task import Task
from sfp.models.families import FAMILIES
from sfp.models.network import IMAGENET_MEAN, IMAGENET_STD

WORKERS = 2


class Pictures(Dataset[Any]):
    """Image files, decoded and transformed one at a time. Training augments as DomainBed does."""

    def __init__(self, paths: Sequence[Path], labels: np.ndarray, size: int, train: bool) -> None:
        self.paths = paths
        self.labels = labels
        if train:
            steps = [
                transforms.RandomResizedCrop(size, scale=(0.7, 1.0)),
                transforms.RandomHorizontalFlip(),
                transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
                transforms.RandomGrayscale(),
            ]
        else:
            steps = [transforms.Resize((size, size))]
        normalise = transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)
        self.transform = transforms.Compose([*steps, transforms.ToTensor(), normalise])

    def __getitem__(self, row: int) -> tuple[Any, int]:
        image = Image.open(self.paths[row]).convert("RGB")
        return self.transform(image), self.labels[row]


def usual_run(task: Task, paths: Sequence[Path] | None) -> tuple[float, float]:
    """Return the test accuracy and loss, with our run's network, initial weights and batches.

    Images are read from `paths`, or without those from the packed dataset.
    """
    labels = task.data.column("label")
    training: Dataset[Any]
    plain: Dataset[Any]
    if paths:
        training = Pictures(paths, labels, task.size, train=True)
        plain = Pictures(paths, labels, task.size, train=False)
    else:
        training = plain = TensorDataset(torch.tensor(task.data.images) / 255, torch.tensor(labels))

    model = _initial_model(task)
    _train(model, training, task)
    logits = _test_logits(model, plain, task)
    truth = torch.tensor(labels[task.data.rows("test")])
    accuracy = (logits.argmax(1) == truth).double().mean()
    return 100 * float(accuracy), float(F.cross_entropy(logits, truth))


def _initial_model(task: Task) -> torch.nn.Module:
    spec = task.spec.model
    channels = task.data.images.shape[1]
    torch.manual_seed(task.spec.seed)
    model = FAMILIES[spec.name](spec, channels, task.size, len(task.data.meta.classes)).layers
    if spec.pretrained:
        weights = load_file(task.results / "weights" / f"{spec.pretrained}.safetensors")
        without_head = {key: value for key, value in weights.items() if "fc." not in key}
        model.load_state_dict(without_head, strict=False)
    return model.to(task.hardware.device)


def _train(model: torch.nn.Module, images: Dataset[Any], task: Task) -> None:
    device = task.hardware.device
    optimizer = torch.optim.Adam(model.parameters(), task.spec.train.lr)
    size = task.spec.train.batch(len(task.train_rows))
    chunks = batch_chunks([task.train_rows], size, task.spec.seed, 0, task.steps)
    batches = np.concatenate(list(chunks)).tolist()
    for inputs, labels in _loader(images, device, batch_sampler=batches):
        optimizer.zero_grad()
        F.cross_entropy(model(inputs.to(device)), labels.to(device)).backward()
        optimizer.step()


@torch.no_grad()
def _test_logits(model: torch.nn.Module, images: Dataset[Any], task: Task) -> torch.Tensor:
    """Score all the images that our run scores, to be fair in time, and return the test's part."""
    device = task.hardware.device
    test = task.data.rows("test")
    scored = task.train_rows[: task.spec.train.scored_images]
    rows = np.concatenate([scored, task.data.rows("val"), test])
    model.eval()
    loader = _loader(images, device, batch_size=64, sampler=rows.tolist())
    logits = torch.cat([model(inputs.to(device)) for inputs, _ in loader])
    return logits[-len(test) :].cpu()


def _loader(images: Dataset[Any], device: torch.device, **order: Any) -> DataLoader[Any]:
    return DataLoader(images, num_workers=WORKERS, pin_memory=device.type == "cuda", **order)
