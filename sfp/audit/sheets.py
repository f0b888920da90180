"""The pictures that only a study has: the two sides of the split, and activation maps."""

from collections.abc import Iterable

import matplotlib
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from sfp.audit.pages import SHOWN, Strip, picture_of
from sfp.data.images import as_rgb
from sfp.deploy.predict import Classifier
from sfp.models.network import Network
from sfp.specs.scoring import ID, OOD
from sfp.store.datasets import Dataset

MOST_CLASSES = 12
SMALLEST_MAP = 4  # cells along a side, for a layer to say where it looks
FINEST_MAP = 14  # cells along a side; a finer map is mostly noise
GLOW = 0.65  # the map's share of each pixel, over the grey image


def stored_picture(data: Dataset, row: int) -> Image.Image:
    """Return one of a dataset's images."""
    return Image.fromarray(as_rgb(data.images[row]))


def side_strips(data: Dataset, split: dict[str, np.ndarray]) -> list[Strip]:
    """Show the images that the split was surest of, for the classes with most OOD images."""
    labels = data.column("label")
    train = data.rows("train")
    losses = split["loss"][train]
    easiest_first = train[np.argsort(losses, kind="stable")]
    sides = split["side"][easiest_first]
    surest_first = {
        "ID": easiest_first[sides == ID],
        "OOD": easiest_first[sides == OOD][::-1],
    }

    ood_counts = np.bincount(labels[surest_first["OOD"]])
    shown_classes = np.argsort(-ood_counts, kind="stable")[:MOST_CLASSES]
    strips = []
    for label in sorted(shown_classes):
        name = data.meta.classes[label]
        for side, side_rows in surest_first.items():
            rows = side_rows[labels[side_rows] == label]
            heading = f"{name}, taken for {side}: {len(rows):,} training images"
            pictures = [picture_of(stored_picture(data, row)) for row in rows[:SHOWN]]
            strips.append(Strip(heading, pictures))
    return strips


def map_strips(data: Dataset, sides: np.ndarray, models: dict[str, Classifier]) -> list[Strip]:
    """Show where each model looks in held-out images, from the OOD side if there is one."""
    held_out = np.concatenate([data.rows("val"), data.rows("test")])
    np.random.RandomState(0).shuffle(held_out)
    is_not_ood = sides[held_out] != OOD
    ood_first = held_out[np.argsort(is_not_ood, kind="stable")]
    rows = ood_first[:SHOWN]
    stored = torch.tensor(data.images[rows])
    inputs = models["ERM"].prepare(stored)
    clamped = inputs.clamp(0, 1).numpy()
    seen = np.stack([as_rgb(image) for image in clamped])

    def strip(heading: str, images: np.ndarray, labels: Iterable[int]) -> Strip:
        pictures = []
        for image, label in zip(images, labels, strict=True):
            pixels = (255 * image).astype(np.uint8)
            class_name = data.meta.classes[label]
            pictures.append(picture_of(Image.fromarray(pixels), class_name))
        return Strip(heading, pictures)

    true_labels = data.column("label")[rows]
    strips = [strip("Held-out images, and their labels", seen, true_labels)]
    grey = seen.mean(axis=3, keepdims=True)
    for method, model in models.items():
        predicted, heat = activation_maps(model, inputs.clone())
        colours = matplotlib.colormaps["inferno"](heat)
        glow = colours[..., :3]  # without alpha
        heading = f"{method}'s answers, and the regions that raise them (class-activation maps)"
        overlaid = (1 - GLOW) * grey + GLOW * glow
        strips.append(strip(heading, overlaid, predicted))
    return strips


def activation_maps(model: Classifier, images: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return a model's answers, and for each a map from 0 to 1 of the regions that raise it.

    The map is gradient x activation (HiResCAM), at the last layer that still has some extent.
    """
    logits, activations = _logits_and_last_map(model.network, images.requires_grad_())
    margins = logits.amax(dim=1) - logits.mean(dim=1)
    (gradient,) = torch.autograd.grad(margins.sum(), activations)

    contributions = gradient * activations.detach()
    heat = contributions.sum(dim=1, keepdim=True).relu()
    cells = min(heat.shape[-1], FINEST_MAP)
    heat = F.adaptive_avg_pool2d(heat, cells)
    side = images.shape[-1]
    heat = F.interpolate(heat, side, mode="bilinear")[:, 0]
    peaks = heat.amax(dim=(1, 2), keepdim=True)
    scaled = heat / (peaks + 1e-12)
    answers = logits.argmax(dim=1)
    return answers.numpy(), scaled.numpy()


def _logits_and_last_map(network: Network, images: Tensor) -> tuple[Tensor, Tensor]:
    """Run a network, keeping the last square map that a layer reads; or else the images."""
    layers: list[nn.Module]
    if network.spec.frozen:  # its one site is past the last map
        layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    else:
        layers = [network.body.get_submodule(site.consumer) for site in network.sites]
    maps = [images]

    def keep_if_map(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        given = arguments[0]
        if given.dim() != 4:
            return
        height, width = given.shape[-2:]
        if height == width and width >= SMALLEST_MAP:
            maps.append(given)

    hooks = [layer.register_forward_pre_hook(keep_if_map) for layer in layers]
    logits = network(images)
    for hook in hooks:
        hook.remove()
    return logits, maps[-1]
