"""Stored uint8 images to network inputs in [0, 1], a batch at a time, on their device."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sfp.core.errors import UserError
from sfp.specs.run import RunSpec
from sfp.store.datasets import Dataset

JITTER, GREY_CHANCE, SMALLEST_AREA = 0.3, 0.1, 0.7  # DomainBed's
LUMA = (0.299, 0.587, 0.114)


class View(NamedTuple):
    size: int
    crop: float = 1.0  # the central share of each side
    filter: str = "bilinear"


def view_of(spec: RunSpec, data: Dataset, backbone: dict[str, Any] | None) -> View:
    """A backbone gets its own size, crop and filter, unless `image_size` says otherwise."""
    wanted, stored = spec.train.image_size, data.images.shape[-1]
    size = stored if wanted == "stored" else wanted
    if not backbone:
        return View(int(size or data.meta.input_size or stored), data.meta.crop)
    if size is None:
        return View(backbone["size"], min(backbone["crop"], data.meta.crop), backbone["filter"])
    if backbone["fixed_size"] and size != backbone["size"]:
        raise UserError(
            f"{backbone['name']} takes only {backbone['size']} pixels. "
            "Set train.image_size to null."
        )
    patch = backbone["config"].get("patch_size")
    patch = patch if isinstance(patch, int) else 1  # pixels past the last whole patch would be lost
    return View(max(round(int(size) / patch), 1) * patch, data.meta.crop, backbone["filter"])


def plain(images: Tensor, size: int, crop: float = 1.0, filter: str = "bilinear") -> Tensor:
    """What evaluation sees: the central `crop` of each side, at `size`."""
    margin = round(images.shape[-1] * (1 - crop) / 2)
    if margin:
        images = images[..., margin:-margin, margin:-margin]
    return _resized(images.float().div_(255), size, filter)


def augmented(images: Tensor, size: int, jitter: bool) -> Tensor:
    """A random resized crop and flip, and with `jitter` random colours."""
    # Sampling does not filter, so much larger images are first shrunk.
    pixels = _resized(images.float().div_(255), min(images.shape[-1], round(size * 1.2)))
    pixels = _random_crop(pixels, size)
    return _random_colors(pixels) if jitter and pixels.shape[1] == 3 else pixels


def _resized(pixels: Tensor, size: int, filter: str = "bilinear") -> Tensor:
    if pixels.shape[-1] == size:
        return pixels
    if filter == "bicubic":  # with antialiasing, torch's kernel is Pillow's
        return F.interpolate(pixels, (size, size), mode="bicubic", antialias=True).clamp_(0, 1)
    return F.interpolate(pixels, (size, size), mode="bilinear", antialias=size < pixels.shape[-1])


def _random_crop(pixels: Tensor, size: int) -> Tensor:
    area, ratio, across, down, flip = torch.rand(5, len(pixels), 1, device=pixels.device)
    area = SMALLEST_AREA + (1 - SMALLEST_AREA) * area
    ratio = torch.exp((2 * ratio - 1) * math.log(4 / 3))
    width, height = (area * ratio).sqrt().clamp(max=1), (area / ratio).sqrt().clamp(max=1)
    centres = (2 * torch.arange(size, device=pixels.device) + 1) / size - 1
    x = centres * width * torch.where(flip < 0.5, -1, 1) + (2 * across - 1) * (1 - width)
    y = centres * height + (2 * down - 1) * (1 - height)
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), -1)
    return F.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def _random_colors(pixels: Tensor) -> Tensor:
    """Brightness, contrast, saturation, hue and greying are all affine, so they are one product.

    Hue turns about the grey axis of RGB, which is close to HSV's turn but not equal to it.
    """
    draws = torch.rand(5, len(pixels), 1, 1, device=pixels.device)
    brightness, contrast, saturation = 1 + JITTER * (2 * draws[:3] - 1)
    angle = 2 * math.pi * JITTER * (2 * draws[3] - 1)
    same = torch.eye(3, device=pixels.device)
    grey = sum(weight * same[n] for n, weight in enumerate(LUMA)) * torch.ones_like(same)
    cross = (same.roll(1, 0) - same.roll(-1, 0)) / math.sqrt(3)
    matrix = angle.cos() * same + angle.sin() * cross + (1 - angle.cos()) / 3
    matrix = torch.where(draws[4] < GREY_CHANCE, grey, same) @ matrix
    matrix = matrix @ (saturation * same + (1 - saturation) * grey) * brightness * contrast
    flat = pixels.flatten(2)
    offset = (1 - contrast) * brightness * (grey @ flat.mean(2, keepdim=True))
    return torch.baddbmm(offset, matrix, flat).clamp_(0, 1).view_as(pixels)
