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
    def __init__(self, paths: Sequence[Path], labels: np.ndarray, size: int, train: bool) -> None:
        steps = [transforms.Resize((size, size))]
        if train:
            steps = [
                transforms.RandomResizedCrop(size, scale=(0.7, 1.0)),
                transforms.RandomHorizontalFlip(),
                transforms.ColorJitter(0.3, 0.3, 0.3, 0.3),
                transforms.RandomGrayscale(),
            ]
        normalise = transforms.Normalize(IMAGENET_MEAN, IMAGENET_STD)
        self.transform = transforms.Compose([*steps, transforms.ToTensor(), normalise])
        self.paths, self.labels = paths, labels

    def __getitem__(self, row: int) -> tuple[Any, int]:
        return self.transform(Image.open(self.paths[row]).convert("RGB")), self.labels[row]


def usual_run(task: Task, paths: Sequence[Path] | None) -> tuple[float, float]:
    """The test accuracy and loss, from our run's network, initial weights, batches and samples."""
    spec, data, device = task.spec, task.data, task.hardware.device
    labels = data.column("label")
    training: Dataset[Any]
    plain: Dataset[Any]
    if paths:
        training, plain = (Pictures(paths, labels, task.size, train) for train in (True, False))
    else:
        training = plain = TensorDataset(torch.tensor(data.images) / 255, torch.tensor(labels))

    torch.manual_seed(spec.seed)
    shape = (data.images.shape[1], task.size, len(data.meta.classes))
    model = FAMILIES[spec.model.name](spec.model, *shape)[0]
    if spec.model.pretrained:
        weights = load_file(task.results / "weights" / f"{spec.model.pretrained}.safetensors")
        model.load_state_dict({k: v for k, v in weights.items() if "fc." not in k}, strict=False)
    optimizer = torch.optim.Adam(model.to(device).parameters(), spec.train.lr)

    size = spec.train.batch(len(task.train_rows))
    batches = np.concatenate(list(batch_chunks([task.train_rows], size, spec.seed, 0, task.steps)))
    options: Any = {"num_workers": WORKERS, "pin_memory": device.type == "cuda"}
    for images, targets in DataLoader(training, batch_sampler=batches.tolist(), **options):
        optimizer.zero_grad()
        F.cross_entropy(model(images.to(device)), targets.to(device)).backward()
        optimizer.step()

    model.eval()
    test = data.rows("test")
    scored = task.train_rows[: task.spec.train.scored_images]
    rows = np.concatenate([scored, data.rows("val"), test])
    with torch.no_grad():
        loader = DataLoader(plain, 64, sampler=rows.tolist(), **options)
        logits = torch.cat([model(images.to(device)) for images, _ in loader]).cpu()[-len(test) :]
    truth = torch.tensor(labels[test])
    accuracy = (logits.argmax(1) == truth).double().mean()
    return 100 * float(accuracy), float(F.cross_entropy(logits, truth))
