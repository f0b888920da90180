"""The pictures that only a study has: the two sides of the split, and activation maps."""

import matplotlib
import numpy as np
import torch
import torch.nn.functional as F

from sfp.audit.findings import SHOWN, embedded
from sfp.data.images import as_rgb
from sfp.deploy.predict import Classifier
from sfp.specs.scoring import ID, OOD
from sfp.store.datasets import Dataset

MOST_CLASSES = 12
Strips = dict[str, list[tuple[str, str]]]  # by heading, each picture and its caption


def sides(data: Dataset, split: dict[str, np.ndarray]) -> Strips:
    """For the classes with most OOD images, those that the split was surest of on each side."""
    train, labels, strips = data.rows("train"), data.column("label"), {}
    train = train[split["loss"][train].argsort(kind="stable")]
    counts = np.bincount(labels[train[split["side"][train] == OOD]])
    for label in sorted((-counts).argsort(kind="stable")[:MOST_CLASSES]):
        for name, side, order in (("ID", ID, 1), ("OOD", OOD, -1)):
            rows = train[(labels[train] == label) & (split["side"][train] == side)][::order]
            heading = f"{data.meta.classes[label]}, taken for {name}: {len(rows):,} training images"
            strips[heading] = [(embedded(as_rgb(data.images[row])), "") for row in rows[:SHOWN]]
    return strips


def maps(data: Dataset, side: np.ndarray, models: dict[str, Classifier]) -> Strips:
    """Of held-out images, from the OOD side if there is one."""
    held_out = np.random.RandomState(0).permutation([*data.rows("val"), *data.rows("test")])
    rows = held_out[(side[held_out] != OOD).argsort(kind="stable")][:SHOWN]
    images, classes = models["ERM"].prepare(torch.tensor(data.images[rows])), data.meta.classes
    seen = np.stack([as_rgb(image) for image in images.clamp(0, 1).numpy()])

    def strip(labels: np.ndarray, pictures: np.ndarray) -> list[tuple[str, str]]:
        return [(embedded(np.uint8(255 * pictures[n])), classes[x]) for n, x in enumerate(labels)]

    strips = {"Held-out images, and their labels": strip(data.column("label")[rows], seen)}
    for method, model in models.items():
        predicted, heat = activation_maps(model, images.clone())
        glow = matplotlib.colormaps["inferno"](heat)[..., :3]
        heading = f"{method}'s answers, and the regions that raise them (class-activation maps)"
        strips[heading] = strip(predicted, 0.35 * seen.mean(3, keepdims=True) + 0.65 * glow)
    return strips


def activation_maps(model: Classifier, images: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Predictions, and gradient x activation at the last map of 4 x 4 or more (HiResCAM)."""
    network, found = model.network, [images.requires_grad_()]
    layers = [network.body.get_submodule(site.consumer) for site in network.sites]
    if network.spec.frozen:  # its one site is past the last map
        layers = [layer for layer in network.modules() if isinstance(layer, torch.nn.Conv2d)]
    for each in layers:
        each.register_forward_pre_hook(lambda _, given: found.append(given[0]))
    logits = network(images)
    squares = [each for each in found if each.dim() == 4 and each.shape[-1] == each.shape[-2] >= 4]
    layer = (squares or [images])[-1]
    (gradient,) = torch.autograd.grad((logits.amax(1) - logits.mean(1)).sum(), layer)
    heat = (gradient * layer.detach()).sum(1, keepdim=True).relu()
    coarse = F.adaptive_avg_pool2d(heat, min(heat.shape[-1], 14))
    heat = F.interpolate(coarse, images.shape[-1], mode="bilinear")[:, 0]
    return logits.argmax(1).numpy(), (heat / (heat.amax((1, 2), keepdim=True) + 1e-12)).numpy()
