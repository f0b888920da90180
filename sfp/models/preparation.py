"""How an image becomes a network's input: by plain settings, or by a Hugging Face processor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from sfp.core.errors import UserError

# How far two preparations of one smooth image may differ, in pixel values from 0 to 1.
ROUNDING = 3 / 255
SHIFT = 1.5  # pixels, by which two libraries may place the same crop differently


@dataclass(frozen=True)
class Preparation:
    """timm's transform for evaluation, which is torchvision's too."""

    size: tuple[int, int]  # height and width
    crop: float  # the central share of each side that is kept
    fit: str  # timm's crop_mode: "center" keeps the image's shape, and "squash" does not
    filter: str
    mean: tuple[float, ...]  # of pixels from 0 to 1, in the network's order of channels
    std: tuple[float, ...]
    is_grey: bool = False
    bgr: bool = False

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Build one from settings as flags and config files give them."""
        sides = np.broadcast_to(settings["size"], 2)  # one number stands for both
        height, width = sides.tolist()
        squashes = settings["crop"] == "squash"
        return cls(
            size=(height, width),
            crop=1.0 if squashes else settings["crop"],
            fit="squash" if squashes else settings.get("fit", "center"),
            filter=settings["filter"],
            mean=_as_tuple(settings["mean"]),
            std=_as_tuple(settings["std"]),
            is_grey=settings.get("channels") == 1,
            bgr=bool(settings.get("bgr")),
        )

    def __call__(self, image: Image.Image) -> np.ndarray:
        """Turn an RGB image into channels x height x width."""
        if self.is_grey:
            image = image.convert("L")
        elif self.bgr:
            blue_first = image.split()[::-1]
            image = Image.merge("RGB", blue_first)
        return np.asarray(self._transform(image))

    @cached_property
    def _transform(self) -> Callable[[Image.Image], Any]:
        from timm.data import create_transform

        return create_transform(
            self.size,
            interpolation=self.filter,
            mean=self.mean,
            std=self.std,
            crop_pct=self.crop,
            crop_mode=self.fit,
        )


class Processor:
    """The image processor that transformers saves beside a model."""

    def __init__(self, folder: Path, is_grey: bool = False) -> None:
        loader = import_transformers().AutoImageProcessor
        self._processor = loader.from_pretrained(folder, trust_remote_code=False)
        self._config = self._processor.to_dict()
        self._is_grey = is_grey
        self.folder = folder
        self.name = type(self._processor).__name__

    @staticmethod
    def is_in(folder: Path) -> bool:
        return any(folder.glob("*processor_config.json"))

    def __call__(self, image: Image.Image) -> np.ndarray:
        """Turn an RGB image into channels x height x width."""
        if self._is_grey:
            image = image.convert("L")
        batch = self._processor(image).pixel_values
        return np.asarray(batch[0])

    def stated(self) -> dict[str, Any]:
        """Read its config as plain settings. Some processors do more: see `is_reproduced`."""
        config = self._config
        resized = self._side("size")
        size = resized
        if config.get("do_center_crop"):
            size = self._side("crop_size")
        normalises = config.get("do_normalize", True) and config.get("image_mean")
        is_bicubic = config.get("resample") == Image.Resampling.BICUBIC
        channels = 1 if self._is_grey else 3
        crop = config.get("crop_pct") or size / resized
        keeps_shape = config["size"].get("shortest_edge")
        return {
            "size": size,
            "crop": min(crop, 1.0),
            "fit": "center" if keeps_shape else "squash",
            "filter": "bicubic" if is_bicubic else "bilinear",
            "mean": config["image_mean"] if normalises else [0] * channels,
            "std": config["image_std"] if normalises else [1] * channels,
        }

    def is_reproduced(self, only_square: bool = False) -> bool:
        """Whether the stated settings prepare a test image as the processor itself does."""
        channels = 1 if self._is_grey else 3
        settings = self.stated() | {"channels": channels}
        preparation = Preparation.from_settings(settings)
        image = _colour_ramps(width=600 if only_square else 900, height=600)
        ours = preparation(image)
        theirs = self(image)
        # Without a filter fine detail comes out otherwise, which a smooth image cannot show.
        is_unfiltered = self._config.get("resample") == Image.Resampling.NEAREST
        if is_unfiltered or ours.shape != theirs.shape:
            return False
        std = np.reshape(preparation.std, (-1, 1, 1))
        pixel_differences = np.abs(ours - theirs) * std
        allowed = ROUNDING + SHIFT / min(preparation.size)
        return bool(pixel_differences.max() <= allowed)

    def _side(self, key: str) -> int:
        """Return the side in pixels that the config gives under "size" or "crop_size"."""
        sizes = self._config.get(key) or {}
        side = sizes.get("shortest_edge") or sizes.get("height")
        if not side:
            raise UserError(f"the image processor in {self.folder} gives images no fixed {key}.")
        return int(side)


def _as_tuple(numbers: ArrayLike) -> tuple[float, ...]:
    """Return one number, or several, as a tuple of Python's own."""
    return tuple(np.ravel(numbers).tolist())


def _colour_ramps(width: int, height: int) -> Image.Image:
    """Draw an image in which each pixel's colour tells its place, so that any crop shows."""
    columns = np.linspace(0, 255, width)
    rows = np.linspace(0, 255, height)
    across, down = np.meshgrid(columns, rows)
    channels = np.stack([across, down, 255 - across], axis=-1)
    pixels = channels.round().astype(np.uint8)
    return Image.fromarray(pixels)


def import_transformers() -> Any:
    """Import the optional library, with its logs and progress bars silenced."""
    try:
        import transformers
    except ImportError:
        raise UserError("a Hugging Face model needs: pip install transformers") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
