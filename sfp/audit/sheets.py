"""The pictures that only a study has: the two sides of the split, and activation maps."""

import base64
import io

import matplotlib
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sfp.data.images import as_rgb
from sfp.deploy.predict import Classifier
from sfp.report.figures.canvas import Canvas, styled
from sfp.report.figures.samples import mosaic, short, show
from sfp.specs.config import Style
from sfp.specs.scoring import ID, OOD
from sfp.store.datasets import Dataset

ACROSS, MOST_CLASSES = 6, 12
SPLIT = (
    "For each class, the training images that the split was surest were ID, beside those it was "
    "surest were OOD. What only the ID images share is the shortcut."
)
MAPS = (
    "Held-out images, from the OOD side if there is one, and the regions that raise each model's "
    "predicted class (class-activation maps). Predictions stand above the maps."
)


def draw_sheets(
    style: Style, data: Dataset, split: dict[str, np.ndarray], models: dict[str, Classifier]
) -> dict[str, str]:
    """Embedded images, by caption."""
    sheets = {}
    for caption in (SPLIT, MAPS) if (split["side"] == OOD).any() else (MAPS,):
        with styled(style) as canvas:
            if caption == SPLIT:
                _draw_split(canvas, data, split)
            else:
                _draw_maps(canvas, data, split["side"], models)
            canvas.figure.savefig(buffer := io.BytesIO(), format="png", dpi=style.dpi)
        sheets[caption] = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return sheets


def _draw_split(canvas: Canvas, data: Dataset, split: dict[str, np.ndarray]) -> None:
    train, labels = data.rows("train"), data.column("label")
    train = train[split["loss"][train].argsort(kind="stable")]
    outside = train[split["side"][train] == OOD]
    counts = np.bincount(labels[outside], minlength=len(data.meta.classes))
    classes = sorted((-counts).argsort(kind="stable")[:MOST_CLASSES])
    panels = canvas.panels(2, 0.52 * len(classes), columns=2)
    for axes, name, side, order in zip(panels, ("ID", "OOD"), (ID, OOD), (1, -1), strict=True):
        rows = train[split["side"][train] == side][::order]
        grid = [[*rows[labels[rows] == label], *[None] * ACROSS][:ACROSS] for label in classes]
        names = [data.meta.classes[label] for label in classes]
        show(axes, mosaic(data.images, grid), names, [], ACROSS)
        axes.set_title(f"Taken for {name}: {len(rows):,} images")


def _features(model: Classifier, images: np.ndarray) -> tuple[Tensor, list[Tensor]]:
    """Logits; and the input, followed by the feature maps wherever channels can be gated."""
    maps = [model.prepare(torch.tensor(images)).requires_grad_(torch.is_grad_enabled())]
    layers = [model.network.body.get_submodule(site.consumer) for site in model.network.sites]
    if model.network.spec.frozen:  # its one site is past the last map
        layers = [layer for layer in model.network.modules() if isinstance(layer, torch.nn.Conv2d)]
    hooks = [
        layer.register_forward_pre_hook(lambda _, given: maps.append(given[0])) for layer in layers
    ]
    logits = model.network(maps[0])
    for hook in hooks:
        hook.remove()
    return logits, maps


def activation_maps(model: Classifier, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Predictions, and gradient x activation at the last map of 4 x 4 or more (HiResCAM)."""
    logits, maps = _features(model, images)
    squares = [each for each in maps if each.dim() == 4 and each.shape[-1] == each.shape[-2] >= 4]
    layer = (squares or maps[:1])[-1]
    (gradient,) = torch.autograd.grad((logits.amax(1) - logits.mean(1)).sum(), layer)
    heat = (gradient * layer.detach()).sum(1, keepdim=True).relu()
    coarse = F.adaptive_avg_pool2d(heat, min(heat.shape[-1], 14))
    heat = F.interpolate(coarse, maps[0].shape[-1], mode="bilinear")[:, 0]
    return logits.argmax(1).numpy(), (heat / (heat.amax((1, 2), keepdim=True) + 1e-12)).numpy()


def _draw_maps(
    canvas: Canvas, data: Dataset, sides: np.ndarray, models: dict[str, Classifier]
) -> None:
    held_out = np.random.RandomState(0).permutation([*data.rows("val"), *data.rows("test")])
    rows = held_out[(sides[held_out] != OOD).argsort(kind="stable")][:8]
    images, classes = np.asarray(data.images[rows]), data.meta.classes
    seen = list(map(as_rgb, models["ERM"].prepare(torch.tensor(images)).clamp(0, 1).numpy()))
    lines = {"True": (data.column("label")[rows], None)}
    lines |= {method: activation_maps(model, images) for method, model in models.items()}  # type: ignore[misc]
    panels = iter(canvas.panels(len(lines) * len(rows), 0.95, columns=len(rows)))
    for name, (labels, heat) in lines.items():
        for number, pixels in enumerate(seen):
            if heat is not None:
                glow = matplotlib.colormaps["inferno"](heat[number])[..., :3]
                pixels = 0.35 * pixels.mean(2, keepdims=True) + 0.65 * glow
            axes = next(panels)
            axes.imshow(pixels)
            axes.set(xticks=[], yticks=[], title=short(classes[labels[number]], 11))
            axes.set_ylabel("" if number else name)
            axes.spines[:].set_visible(False)
