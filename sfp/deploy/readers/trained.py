"""A classifier of the user's, as the network of a run. `model.start_from` names it."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sfp.core.errors import UserError
from sfp.data.packing.pack import naturally
from sfp.data.sources.fetch import CONFIGS
from sfp.deploy.readers.model import Model
from sfp.deploy.readers.settings import Settings
from sfp.models.backbones import prunable_sites


class Trained(nn.Module):
    """It takes pixels in [0, 1], and orders its outputs by name, as a packed dataset does."""

    def __init__(self, channels: int, size: int, classes: int, /, path: Any, **flags: Any) -> None:
        super().__init__()
        model = path if isinstance(path, Model) else Model(Path(path), Settings(flags), True)
        self.source, self.network, settings = model, model.loaded.network.cpu(), model.settings
        if flags.get("head_only"):
            layers = [each for each in self.modules() if isinstance(each, nn.Conv2d | nn.Linear)]
            self.requires_grad_(False)
            layers[-1].requires_grad_(True)
        names = settings.get("classes") or list(map(str, range(classes)))
        self.classes, self.sites = sorted(names, key=naturally), list(prunable_sites(self))
        self.fit: Any = "squash" if settings.get("fit", settings["crop"]) == "squash" else "crop"
        self.order = nn.Buffer(torch.tensor([names.index(name) for name in self.classes]))
        self.mean, self.std = (
            nn.Buffer(torch.tensor(settings.get(key, usual)).float().view(-1, 1, 1))
            for key, usual in (("mean", 0), ("std", 1))
        )
        if size and self._logits(torch.zeros(1, channels, size, size)).shape[1] != classes:
            raise UserError(f"model.start_from: {path} is not for the dataset's {classes} classes.")

    def _logits(self, images: Tensor) -> Tensor:
        found = self.network((images - self.mean) / self.std)
        logits: Tensor = getattr(found, "logits", found)
        return F.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits

    def forward(self, images: Tensor) -> Tensor:
        return self._logits(images)[:, self.order]

    def save(self, folder: Path) -> None:
        """In the form that the model came in, beside its config files."""
        self.source.loaded.save(folder)
        for file in filter(Path.is_file, map(self.source.file.with_name, CONFIGS)):
            shutil.copyfile(file, folder / file.name)

    def pixels(self, file: Any) -> np.ndarray:
        """An image as the model's own preparation gives it, but for the normalising."""
        values = torch.tensor(self.source.preparation()(file)) * self.std + self.mean
        return (255 * values).round().clamp(0, 255).byte().numpy()
