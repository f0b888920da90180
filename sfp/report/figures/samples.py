"""Sheets of sample images."""

import math
from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes

from sfp.data.images import as_rgb
from sfp.report.figures.canvas import PANEL_GAP, Canvas
from sfp.report.figures.panels import LONGEST_TICK_LABEL, NOT_RUN, label_slots, mark_empty
from sfp.report.figures.source import SPLIT_NAMES, Drawn, Source, shown_name
from sfp.report.figures.text import shortened, typeset, width_of, wrapped
from sfp.store.datasets import SPLITS, Dataset

COLUMNS = ["line", "set", "class", "row"]
MOST_CLASSES = 10
MOST_SETS = 8
NEEDS_DATA = "needs the data"
HALF_IMAGE = 0.47  # of a cell, which leaves a thin white border

# In inches.
LARGEST_CELL = 0.8
TALLEST_SHEET = 3.0
EMPTY_HEIGHT = 1.0


def samples_figure(canvas: Canvas, source: Source) -> Drawn:
    """Draw a sheet of images for each experiment whose data are on this disk."""
    figure = source.figure
    datasets: dict[str, Dataset | str] = {}
    for experiment, title in figure.experiments.items():
        if source.why_empty(experiment) == NOT_RUN:
            datasets[title] = NOT_RUN
        else:
            datasets[title] = source.dataset(experiment) or NEEDS_DATA
    numbers = draw_samples(canvas, datasets, figure.by)

    shown = [data for data in datasets.values() if isinstance(data, Dataset)]
    legend = []
    if NEEDS_DATA in datasets.values():
        legend.append("The images are not shown, since the data were not at hand")
    if any(len(data.meta.classes) > MOST_CLASSES for data in shown):
        legend.append(f"The first {MOST_CLASSES} classes are shown")
    caveats: list[str] = []
    for data in shown:
        caveats.extend(data.meta.caveats)
    return Drawn(numbers, "Images of each class, drawn at random", legend, caveats)


def draw_samples(canvas: Canvas, datasets: Mapping[str, Dataset | str], by: str) -> pd.DataFrame:
    """Draw a sheet for each title, and list its images. Text in a dataset's place marks a panel."""
    grid = canvas.grid(len(datasets), EMPTY_HEIGHT, columns=2)
    rows = math.ceil(len(datasets) / grid.columns)
    sheets = []
    heights = []
    for number, (title, data) in enumerate(datasets.items(), start=1):
        axes = canvas.figure.add_subplot(rows, grid.columns, number)
        canvas.panels.append(axes)
        if len(datasets) > 1:
            shown_title = wrapped(title, grid.panel_width, canvas.style.font_size)
            axes.set_title(shown_title)
        if isinstance(data, str):
            mark_empty(canvas, axes, title, data)
            continue
        sheet = sample_sheet(data, by)
        height = draw_sheet(canvas, axes, data, sheet, share=1 / grid.columns)
        heights.append(height)
        sheets.append(sheet.assign(experiment=title))
    canvas.set_panel_height(max(heights, default=EMPTY_HEIGHT))
    if not sheets:
        return pd.DataFrame(columns=[*COLUMNS, "experiment"])
    return pd.concat(sheets)


def sample_sheet(data: Dataset, by: str) -> pd.DataFrame:
    """Choose a random image of each class for each line of a sheet, as its `row` of the dataset."""
    sets = _sets(data, by)
    lines_of_a_set = 2 if by != "group" and len(sets) <= 3 else 1
    classes = data.meta.classes[:MOST_CLASSES]
    cells = []
    for number, name in enumerate(list(sets)[:MOST_SETS]):
        members = sets[name]
        for turn in range(lines_of_a_set):
            for label, class_name in enumerate(classes):
                is_of_class = members["label"] == label
                candidates = members.index[is_of_class]
                row = candidates[turn] if turn < len(candidates) else None
                line = f"{number}.{turn}"
                cells.append((line, name, class_name, row))
    return pd.DataFrame(cells, columns=COLUMNS).astype({"row": "Int64"})


def _sets(data: Dataset, by: str) -> dict[str, pd.DataFrame]:
    """Divide the shuffled index by attribute if `by` is 'group', or else by domain or by split."""
    index = data.index.sample(frac=1, random_state=0)
    if by == "group" and "attribute" in index:
        return _by_number(index, "attribute", data.meta.attributes)
    if "env" in index:
        train_and_test = index[index["split"] != "val"]
        return _by_number(train_and_test, "env", data.meta.envs)
    return {split: index[index["split"] == split] for split in SPLITS}


def _by_number(index: pd.DataFrame, column: str, names: list[str]) -> dict[str, pd.DataFrame]:
    """Divide the index by a column whose numbers are positions in `names`."""
    sets = {}
    for number, name in enumerate(names):
        sets[name] = index[index[column] == number]
    return sets


def draw_sheet(
    canvas: Canvas, axes: Axes, data: Dataset, sheet: pd.DataFrame, share: float
) -> float:
    """Draw a sheet in a share of the picture's width, and return the height that suits it."""
    lines = sheet.groupby("line", sort=False)
    for down, (_, line) in enumerate(lines):
        for across, row in enumerate(line["row"]):
            if pd.isna(row):
                continue
            left = across - HALF_IMAGE
            right = across + HALF_IMAGE
            top = down - HALF_IMAGE
            bottom = down + HALF_IMAGE
            image = as_rgb(data.images[row])
            extent = (left, right, bottom, top)
            axes.imshow(image, extent=extent, interpolation="none")

    axes.set(ylim=(len(lines) - 0.5, -0.5), frame_on=False)
    axes.tick_params(length=0)
    set_of_line = lines["set"].first().tolist()
    label_width = _label_sets(canvas, axes, data, set_of_line)

    classes = sheet["class"].unique()
    labels = [shown_name(name, canvas.style.names) for name in classes]
    room = share * canvas.width - label_width - PANEL_GAP
    cell = min(
        room / len(classes),
        TALLEST_SHEET / len(lines),
        LARGEST_CELL,
    )
    label_slots(canvas, axes, labels, cell)
    return cell * len(lines)


def _label_sets(canvas: Canvas, axes: Axes, data: Dataset, set_of_line: list[str]) -> float:
    """Name each set once, beside the middle of its lines, and return the widest label's width."""
    size = canvas.style.font_size - 1
    splits = _split_of_each_env(data)
    middles = []
    labels = []
    for name in dict.fromkeys(set_of_line):
        first_line = set_of_line.index(name)
        line_count = set_of_line.count(name)
        middles.append(first_line + (line_count - 1) / 2)
        label = shown_name(name, canvas.style.names)
        label = shortened(label, LONGEST_TICK_LABEL, size)
        if name in splits:
            label = f"{splits[name]},\n{label}"
        labels.append(label)
    axes.set_yticks(middles, [typeset(label) for label in labels])
    return max(width_of(label, size) for label in labels)


def _split_of_each_env(data: Dataset) -> dict[str, str]:
    """Name each environment's split, if some are kept for training and the rest for testing."""
    if "env" not in data.index:
        return {}
    is_shown = data.index["split"].isin(["train", "test"])
    shown = data.index[is_shown]
    pairs = shown[["env", "split"]].drop_duplicates()
    has_both_splits = pairs["split"].nunique() == 2
    if not (has_both_splits and pairs["env"].is_unique):
        return {}
    names = data.meta.envs
    split_names = {}
    for env, split in pairs.to_numpy():
        split_names[names[env]] = SPLIT_NAMES[split]
    return split_names
