"""Stored uint8 images to network inputs in [0, 1], a batch at a time, on their device."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sfp.core.errors import UserError
from sfp.specs.run import RunSpec
from sfp.store.datasets import Dataset

# DomainBed's augmentation.
JITTER = 0.3
GREY_CHANCE = 0.1
SMALLEST_AREA = 0.7
WIDEST_RATIO = 4 / 3

LUMA = (0.299, 0.587, 0.114)  # the share of red, green and blue in brightness


class View(NamedTuple):
    """How a network sees a stored image."""

    size: int
    crop: float = 1.0  # the central share of each side
    filter: str = "bilinear"


def view_of(spec: RunSpec, data: Dataset, backbone: dict[str, Any] | None) -> View:
    """Return a run's view. A backbone has its own, unless `train.image_size` says otherwise."""
    stored = data.images.shape[-1]
    wanted = spec.train.image_size
    size = stored if wanted == "stored" else wanted
    if not backbone:
        size = size or data.meta.input_size or stored
        return View(int(size), data.meta.crop)
    if size is None:
        crop = min(backbone["crop"], data.meta.crop)
        return View(backbone["size"], crop, backbone["filter"])
    if backbone["fixed_size"] and size != backbone["size"]:
        raise UserError(
            f"{backbone['name']} takes only {backbone['size']} pixels. "
            "Set train.image_size to null."
        )
    patch = backbone["config"].get("patch_size")
    size = _in_whole_patches(int(size), patch)
    return View(size, data.meta.crop, backbone["filter"])


def _in_whole_patches(size: int, patch: object) -> int:
    """Round a size, since a transformer would lose the pixels past its last whole patch."""
    if not isinstance(patch, int):
        return size
    patches = max(round(size / patch), 1)
    return patches * patch


def plain(images: Tensor, size: int, crop: float = 1.0, filter: str = "bilinear") -> Tensor:
    """Return what evaluation sees: the central `crop` of each side, at `size`."""
    side = images.shape[-1]
    margin = round(side * (1 - crop) / 2)
    if margin:
        images = images[..., margin:-margin, margin:-margin]
    return _resized(_as_floats(images), size, filter)


def augmented(images: Tensor, size: int, jitter: bool) -> Tensor:
    """Return a random resized crop and flip of each image, with random colours if `jitter`."""
    # Cropping samples without a filter, so much larger images are first shrunk.
    stored_size = images.shape[-1]
    working_size = min(stored_size, round(size * 1.2))
    pixels = _resized(_as_floats(images), working_size)
    pixels = _random_crop(pixels, size)
    is_rgb = pixels.shape[1] == 3
    return _random_colors(pixels) if jitter and is_rgb else pixels


def _as_floats(images: Tensor) -> Tensor:
    return images.float().div_(255)


def _resized(pixels: Tensor, size: int, filter: str = "bilinear") -> Tensor:
    side = pixels.shape[-1]
    if side == size:
        return pixels
    if filter == "bicubic":  # with antialiasing, torch's kernel is Pillow's
        resized = F.interpolate(pixels, (size, size), mode="bicubic", antialias=True)
        return resized.clamp_(0, 1)
    return F.interpolate(pixels, (size, size), mode="bilinear", antialias=size < side)


def _signed(draws: Tensor) -> Tensor:
    """Stretch draws from [0, 1] to [-1, 1]."""
    return 2 * draws - 1


def _random_crop(pixels: Tensor, size: int) -> Tensor:
    """Sample each image on a grid of its own. Coordinates run from -1 to 1 across an image."""
    draws = torch.rand(5, len(pixels), 1, device=pixels.device)
    area_draw, ratio_draw, across, down, flip_draw = draws
    area = SMALLEST_AREA + (1 - SMALLEST_AREA) * area_draw
    ratio = torch.exp(_signed(ratio_draw) * math.log(WIDEST_RATIO))
    width = (area * ratio).sqrt().clamp(max=1)
    height = (area / ratio).sqrt().clamp(max=1)
    direction = torch.where(flip_draw < 0.5, -1, 1)

    pixel_numbers = torch.arange(size, device=pixels.device)
    centres = (2 * pixel_numbers + 1) / size - 1
    x_shift = _signed(across) * (1 - width)
    y_shift = _signed(down) * (1 - height)
    x = centres * width * direction + x_shift
    y = centres * height + y_shift
    x_of_each_column = x[:, None, :]
    y_of_each_row = y[:, :, None]
    coordinates = torch.broadcast_tensors(x_of_each_column, y_of_each_row)
    grid = torch.stack(coordinates, dim=-1)
    return F.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def _random_colors(pixels: Tensor) -> Tensor:
    """Change brightness, contrast, saturation and hue, and turn some images grey.

    All of these are affine in RGB, so they are done by one product with a 3 x 3 matrix.
    """
    draws = torch.rand(5, len(pixels), 1, 1, device=pixels.device)
    brightness, contrast, saturation = 1 + JITTER * _signed(draws[:3])
    hue_angle = 2 * math.pi * JITTER * _signed(draws[3])
    turns_grey = draws[4] < GREY_CHANCE

    identity = torch.eye(3, device=pixels.device)
    # Built from the identity, since copying a constant to a GPU would make it wait.
    luma = sum(weight * axis for weight, axis in zip(LUMA, identity, strict=True))
    to_grey = luma * torch.ones_like(identity)
    saturate = saturation * identity + (1 - saturation) * to_grey
    maybe_grey = torch.where(turns_grey, to_grey, identity)
    turn_hue = _hue_turn(hue_angle, identity)
    matrix = maybe_grey @ turn_hue @ saturate * brightness * contrast

    flat = pixels.flatten(2)
    mean_grey = to_grey @ flat.mean(dim=2, keepdim=True)
    offset = (1 - contrast) * brightness * mean_grey  # contrast stretches about the mean
    recoloured = torch.baddbmm(offset, matrix, flat)
    return recoloured.clamp_(0, 1).view_as(pixels)


def _hue_turn(angle: Tensor, identity: Tensor) -> Tensor:
    """Return rotations about RGB's grey axis, which are close to HSV's turn but not equal to it."""
    previous_channel = identity.roll(1, dims=0)
    next_channel = identity.roll(-1, dims=0)
    cross_product = (previous_channel - next_channel) / math.sqrt(3)
    cosine = angle.cos()
    sine = angle.sin()
    along_the_axis = (1 - cosine) / 3
    return cosine * identity + sine * cross_product + along_the_axis  # by Rodrigues
