"""Sheets of sample images."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from sfp.data.images import as_rgb
from sfp.report.figures.canvas import Canvas, in_words, mark_missing
from sfp.report.figures.numbers import Source
from sfp.store.datasets import SPLITS, Dataset

MOST_CLASSES, MOST_ROWS = 10, 8


def samples_figure(canvas: Canvas, source: Source) -> None:
    found = {title: source.dataset(name) for name, title in source.figure.experiments.items()}
    datasets = {title: data for title, data in found.items() if data}
    canvas.notes += dict.fromkeys(note for data in datasets.values() for note in data.meta.caveats)
    if datasets:
        draw_samples(canvas, datasets, source.figure.by)
    else:
        mark_missing(canvas.panels(1)[0], "missing: its data are not here")


def short(name: str, most: int = 24) -> str:
    return name if len(name) <= most else name[: most - 1] + "…"


def sample_grid(data: Dataset, by: str) -> pd.DataFrame:
    """A random image of each class, for each attribute (by group) or each split and domain."""
    index, meta = data.index.sample(frac=1, random_state=0), data.meta
    if by == "group" and "attribute" in index:
        sets = {name: index[index["attribute"] == n] for n, name in enumerate(meta.attributes)}
    elif "env" in index:
        shown = index[index["split"] != "val"]
        sets = {name: shown[shown["env"] == n] for n, name in enumerate(meta.envs)}
    else:
        sets = {name: index[index["split"] == name] for name in SPLITS}
    repeats = 2 if by != "group" and len(sets) <= 3 else 1
    cells = [
        (f"{line}.{repeat}", name, label, rows.index[repeat] if repeat < len(rows) else None)
        for line, (name, members) in enumerate(list(sets.items())[:MOST_ROWS])
        for repeat in range(repeats)
        for n, label in enumerate(meta.classes[:MOST_CLASSES])
        for rows in [members[members["label"] == n]]
    ]
    return pd.DataFrame(cells, columns=["line", "set", "class", "row"]).astype({"row": "Int64"})


def draw_grid(axes: Axes, data: Dataset, grid: pd.DataFrame) -> None:
    lines, classes = grid.groupby("line", sort=False), list(grid["class"].unique())
    for down, (_, line) in enumerate(lines):
        for across, row in line["row"].reset_index(drop=True).dropna().items():
            extent = (across - 0.47, across + 0.47, down + 0.47, down - 0.47)
            axes.imshow(as_rgb(data.images[row]), extent=extent)
    tilt: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
    tilt = tilt if sum(map(len, classes)) > 24 else {}
    axes.set_xticks(range(len(classes)), list(map(short, classes)), **tilt)
    axes.set_yticks(range(len(lines)), [short(in_words(name)) for name in lines["set"].first()])
    axes.set(xlim=(-0.5, len(classes) - 0.5), ylim=(len(lines) - 0.5, -0.5), frame_on=False)
    axes.tick_params(length=0)


def draw_samples(canvas: Canvas, datasets: dict[str, Dataset], by: str) -> None:
    grids = {title: sample_grid(data, by) for title, data in datasets.items()}
    shapes = [grid["line"].nunique() / grid["class"].nunique() for grid in grids.values()]
    height = min(2.4 * max(shapes), 2.6)
    panels = canvas.panels(len(grids), height + 0.4, columns=min(len(grids), 2))
    for axes, (title, grid) in zip(panels, grids.items(), strict=True):
        draw_grid(axes, datasets[title], grid)
        if len(grids) > 1:
            canvas.title(axes, title)
    canvas.plotted = pd.concat([grid.assign(experiment=title) for title, grid in grids.items()])
