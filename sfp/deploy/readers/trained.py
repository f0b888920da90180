"""A classifier of the user's, as the network of a run. `model.start_from` names it."""

import shutil
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms.functional import rgb_to_grayscale

from sfp.core.errors import UserError
from sfp.data.listing import File
from sfp.data.packing.reading import naturally
from sfp.data.sources.fetch import CONFIGS
from sfp.deploy.readers.class_names import numbers_for
from sfp.deploy.readers.model import Model, normalisation_in
from sfp.deploy.readers.networks import TorchNetwork, logits_in
from sfp.deploy.readers.settings import Settings
from sfp.models.backbones import prunable_sites
from sfp.models.network import for_each_channel


class Trained(nn.Module):
    """A network that takes pixels in [0, 1], and orders its outputs by name as a dataset does.

    Args:
        channels: Of the dataset's images.
        size: Their side, or 0 not to check the model against a dataset.
        classes: How many the dataset has.
        path: The model's file or folder, or the model once it is open.
        flags: Its settings, such as `architecture`. They are those of the command line.
    """

    def __init__(
        self, channels: int, size: int, classes: int, /, path: str | Path | Model, **flags: Any
    ) -> None:
        super().__init__()
        if isinstance(path, Model):
            self.source = path
        else:  # not strict, so that a stored run always opens: `forward` refuses to train it
            self.source = Model(Path(path), Settings(flags), to_train=True, strict=False)
        assert isinstance(self.source.network, TorchNetwork)
        self._save_weights = self.source.network.save
        self.network = self.source.network.module.cpu()
        self.sites = list(prunable_sites(self))

        settings = self.source.settings
        names = settings.get("classes") or numbers_for(range(classes))
        self.classes = sorted(names, key=naturally)
        output_of_each_class = [names.index(name) for name in self.classes]
        self.order = nn.Buffer(torch.tensor(output_of_each_class))
        fit = settings.get("fit", settings["crop"])
        self.fit: Literal["squash", "crop"] = "squash" if fit == "squash" else "crop"
        self._is_grey = settings.get("channels") == 1
        normalisation = normalisation_in(settings)
        self.mean = nn.Buffer(for_each_channel(normalisation["mean"]).float())
        self.std = nn.Buffer(for_each_channel(normalisation["std"]).float())

        if size:
            blank_image = torch.zeros(1, channels, size, size)
            outputs = self._logits(blank_image).shape[1]
            if not outputs == len(names) == classes:
                raise UserError(
                    f"model.start_from: {path} is not for the dataset's {classes} classes. If it "
                    "is, name each of them under options.classes."
                )

    @classmethod
    def of(cls, model: Model) -> Self:
        """Wrap a model that is open, and whose classes have been named."""
        return cls(0, 0, 0, path=model)

    def forward(self, images: Tensor) -> Tensor:
        is_being_trained = self.training and torch.is_grad_enabled()
        if self.source.objections and is_being_trained:
            raise UserError(f"model.start_from: {self.source.objections[0]}")
        return self._logits(images)[:, self.order]

    def save(self, folder: Path) -> None:
        """Write the weights in the form that they came in, beside their config files."""
        self._save_weights(folder)
        for name in CONFIGS:
            config = self.source.file.with_name(name)
            if config.is_file():
                shutil.copyfile(config, folder / name)

    def pixels(self, file: File) -> np.ndarray:
        """Return an image as the model's own preparation gives it, but as bytes, unnormalised."""
        prepare = self.source.preparation()
        normalised = torch.tensor(prepare(file))
        shares = normalised * self.std + self.mean
        levels = (255 * shares).round().clamp(0, 255)
        return levels.byte().numpy()

    def _logits(self, images: Tensor) -> Tensor:
        if self._is_grey:
            images = rgb_to_grayscale(images)
        normalised = (images - self.mean) / self.std
        logits = logits_in(self.network(normalised))
        if logits.shape[1] == 1:  # it is the second class's, against 0 for the first
            return F.pad(logits, (1, 0))
        return logits
