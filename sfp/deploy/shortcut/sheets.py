"""The shortcut report's images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sfp.core.files import new_folder, write_json
from sfp.deploy.predict import Classifier, classifier_of
from sfp.deploy.shortcut import evidence
from sfp.methods.base.cells import ID, OOD
from sfp.planning.plan import Plan
from sfp.report.figures.canvas import Canvas, styled
from sfp.report.figures.samples import as_rgb, mosaic, short, show
from sfp.report.results import Results
from sfp.specs.site import Style
from sfp.store.datasets import Dataset, load_dataset

FORMAT = 1
ACROSS, MOST_CLASSES, CHANNELS, PER_SIDE = 6, 12, 6, 500
CAPTIONS = {
    "split.png": "For each class, the training images that the split was surest were ID, beside "
    "those it was surest were OOD.",
    "channels.png": "The channels of the ERM model whose response differs most between a class's "
    "ID and OOD images, each with the images that excite it most.",
    "maps.png": "Held-out images from the OOD side, and the regions that raise each model's "
    "predicted class (class-activation maps). Predictions stand above the maps.",
}


def write_shortcut_report(
    plan: Plan, study: str, experiment: str, results: Path, out: Path
) -> None:
    pairs = evidence.paired_runs(
        Results(results / study / "experiments" / experiment), results / "runs"
    )
    data = load_dataset(
        results / "data" / plan.data_folder(plan.experiment(study, experiment).dataset)
    )
    facts = evidence.weigh(pairs, data) | {"format": FORMAT, "sheets": CAPTIONS if pairs else {}}
    with new_folder(out) as scratch:
        write_json(scratch / "facts.json", facts)
        if not pairs:
            return
        run = pairs[0]["SFP-C"]
        data = data.holding_out(run.spec.holdout)
        split = evidence.split_of(run).outputs()
        models = {method: classifier_of(pairs[0][method]) for method in evidence.METHODS}
        with _sheet(plan.config.style, scratch / "split.png") as canvas:
            _draw_split(canvas, data, split)
        with _sheet(plan.config.style, scratch / "channels.png") as canvas:
            _draw_channels(canvas, data, split["side"], models["ERM"])
        with _sheet(plan.config.style, scratch / "maps.png") as canvas:
            _draw_maps(canvas, data, split["side"], models)


@contextmanager
def _sheet(style: Style, path: Path) -> Iterator[Canvas]:
    with styled(style) as canvas:
        yield canvas
        canvas.figure.savefig(path, dpi=style.dpi)


def _draw_split(canvas: Canvas, data: Dataset, split: dict[str, np.ndarray]) -> None:
    train, labels = data.rows("train"), data.column("label")
    train = train[split["loss"][train].argsort(kind="stable")]
    counts = np.bincount(
        labels[train[split["side"][train] == OOD]], minlength=len(data.meta.classes)
    )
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
    hooks = [
        layer.register_forward_pre_hook(lambda _, given: maps.append(given[0])) for layer in layers
    ]
    logits = model.network(maps[0])
    for hook in hooks:
        hook.remove()
    return logits, maps


@torch.no_grad()
def _draw_channels(canvas: Canvas, data: Dataset, sides: np.ndarray, model: Classifier) -> None:
    train = np.random.RandomState(0).permutation(data.rows("train"))
    rows = np.sort(np.concatenate([train[sides[train] == side][:PER_SIDE] for side in (ID, OOD)]))
    parts = []
    for start in range(0, len(rows), 32):
        maps = _features(model, data.images[rows[start : start + 32]])[1][1:]
        parts.append(torch.cat([each.reshape(*each.shape[:2], -1).mean(2) for each in maps], 1))
    names = [
        f"layer {n}, channel {c}" for n, each in enumerate(maps, 1) for c in range(each.shape[1])
    ]
    responses, labels = torch.cat(parts).numpy(), data.column("label")[rows]
    gaps = np.zeros(len(names))
    for label in np.unique(labels):
        inside, outside = (
            responses[(labels == label) & (sides[rows] == side)] for side in (ID, OOD)
        )
        if len(inside) and len(outside):
            gaps += np.abs(inside.mean(0) - outside.mean(0))
    channels = (-gaps / (responses.std(0) + 1e-6)).argsort()[:CHANNELS]
    grid = [list(rows[(-responses[:, channel]).argsort()[: 2 * ACROSS]]) for channel in channels]
    (axes,) = canvas.panels(1, 0.48 * len(grid), wide=True)
    show(
        axes, mosaic(data.images, grid), [names[channel] for channel in channels], [], len(grid[0])
    )


def activation_maps(model: Classifier, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Predictions, and gradient x activation at the last map of 4 x 4 or more (HiResCAM)."""
    logits, maps = _features(model, images)
    layer = [maps[0], *[each for each in maps if each.dim() == 4 and each.shape[-1] >= 4]][-1]
    (gradient,) = torch.autograd.grad((logits.amax(1) - logits.mean(1)).sum(), layer)
    heat = (gradient * layer.detach()).sum(1, keepdim=True).relu()
    heat = F.interpolate(heat, maps[0].shape[-1], mode="bilinear")[:, 0]
    return logits.argmax(1).numpy(), (heat / (heat.amax((1, 2), keepdim=True) + 1e-12)).numpy()


def _draw_maps(
    canvas: Canvas, data: Dataset, sides: np.ndarray, models: dict[str, Classifier]
) -> None:
    held_out = np.random.RandomState(0).permutation(
        np.concatenate([data.rows("val"), data.rows("test")])
    )
    rows = held_out[(sides[held_out] != OOD).argsort(kind="stable")][:8]
    images, classes = np.asarray(data.images[rows]), data.meta.classes
    seen = [
        as_rgb(image) for image in models["ERM"].prepare(torch.tensor(images)).clamp(0, 1).numpy()
    ]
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
