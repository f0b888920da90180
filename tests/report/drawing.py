"""Collected results made of given scores, and the figures drawn from them."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.text import Text

from sfp.core.files import write_json
from sfp.report.figures.canvas import Canvas
from sfp.report.figures.kinds import write_figure_files
from sfp.report.figures.looks import deal_looks
from sfp.report.figures.source import Source
from sfp.report.results import COLUMNS, FORMAT, Results
from sfp.specs.figure import Figure
from sfp.specs.style import Style

UNTRAINED = 10  # every run's accuracy at step 0
TEXT_OF_RUNS = {"device": "cpu", "precision": "fp32", "sfp": "1", "torch": "2", "python": "3"}


def collected(folder, scores, methods=("ERM", "SFP"), runs=None, **about):
    """Write an experiment in which `scores` has each class's final accuracy for each seed.

    Each method is a point worse than the one before. Runs are scored at epochs 0, 1 and 2, and are
    5 points short at the first. `runs` has more columns of runs.csv, each with a value by method.
    """
    by_seed = pd.DataFrame(scores)
    curves = []
    run_rows = []
    for (handicap, method), seed in itertools.product(enumerate(methods), by_seed.index):
        finals = by_seed.loc[seed] - handicap
        run = {"method": method, "seed": seed, "run": f"{folder.name}-{method}-s{seed}"}
        facts = {"chosen": True, "status": "done", "accuracy": finals.mean(), "commit": "abc"}
        facts |= {"seconds": 60, "peak_memory_mb": 1, **TEXT_OF_RUNS}
        given = {column: own[method] for column, own in (runs or {}).items() if method in own}
        run_rows.append(run | facts | given)
        places = [("all", "all", finals.mean()), *(("class", *each) for each in finals.items())]
        for by, group, final in places:
            for epoch, accuracy in enumerate([UNTRAINED, final - 5, final]):
                point = {"step": 10 * epoch, "epoch": epoch, "selected": epoch == 2}
                score = {"accuracy": accuracy, "loss": (100 - accuracy) / 100, "split": "test"}
                curves.append(run | point | score | {"by": by, "group": group})

    groups = {"all": ["all"], "class": list(scores)}
    known = {"format": FORMAT, "dataset": "d", "methods": list(methods), "groups": groups}
    write_json(folder / "about.json", known | about)
    pd.DataFrame(run_rows, columns=COLUMNS["runs"]).to_csv(folder / "runs.csv", index=False)
    pd.DataFrame(curves, columns=COLUMNS["curves"]).to_csv(folder / "curves.csv.gz", index=False)
    for table in ("trace", "channels", "sensitivity"):
        pd.DataFrame(columns=COLUMNS[table]).to_csv(folder / f"{table}.csv.gz", index=False)
    return Results(folder)


@dataclass
class Picture:
    """A figure that has been drawn and saved."""

    canvas: Canvas
    stem: Path

    @property
    def panels(self):
        return self.canvas.panels

    @property
    def legend(self):
        return [text.get_text() for text in self.canvas.figure.legends[0].get_texts()]

    @property
    def stamp(self):
        return self.canvas.figure.get_supxlabel()

    def read(self, suffix):
        return Path(f"{self.stem}.{suffix}").read_text(encoding="utf-8")

    @property
    def numbers(self):
        return pd.read_csv(f"{self.stem}.csv")


def draw(folder, results, style=None, dataset=None, rehearsal=False, **settings):
    """Draw a figure of these experiments into a folder, as f.png and so on."""
    style = style or Style(dpi=100)
    figure = Figure(**{"experiments": list(results), **settings})
    methods = [method for each in results.values() for method in each.methods]
    looks = deal_looks([methods], style.colors)
    source = Source(figure, results, lambda experiment: dataset, looks, style.names)
    stem = folder / "f"
    return Picture(write_figure_files(source, style, stem, "s-f", rehearsal), stem)


def visible_texts(canvas):
    """List every title, label, tick label, legend entry and stamp that is drawn."""
    texts = [text for text in canvas.figure.texts if isinstance(text, Text)]
    for owner in (canvas.figure, *canvas.figure.subfigs):
        texts += [text for legend in owner.legends for text in legend.get_texts()]
    for axes in canvas.panels:
        texts += [axes.title, axes.xaxis.label, axes.yaxis.label]
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            ticks = axis.get_major_ticks(len(axis.get_majorticklocs()))
            texts += [tick.label1 for tick in ticks if low <= tick.get_loc() <= high]
    return [text for text in texts if text.get_visible() and text.get_text()]


def layout_faults(canvas):
    """List the texts that leave the picture, and the pairs that overlap."""
    figure = canvas.figure
    figure.draw_without_rendering()
    boxes = {text: text.get_window_extent().padded(-0.5) for text in visible_texts(canvas)}
    page = figure.bbox.padded(1)
    faults = [
        f"{text.get_text()!r} is cut off"
        for text, box in boxes.items()
        if not (page.contains(*box.p0) and page.contains(*box.p1))
    ]
    for one, other in itertools.combinations(boxes, 2):
        # The upright box around a tilted label is mostly empty.
        is_tilted = one.get_rotation() % 90 or other.get_rotation() % 90
        if boxes[one].overlaps(boxes[other]) and not is_tilted:
            faults.append(f"{one.get_text()!r} overlaps {other.get_text()!r}")
    return faults
