"""What a figure is drawn from, what things are called on it, and what drawing it gives back."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from sfp.report import notes, tidy
from sfp.report.figures.looks import Look
from sfp.report.figures.panels import MISSING, NOT_RUN, Quantity
from sfp.report.results import Results
from sfp.specs.figure import Figure
from sfp.specs.scoring import METRICS
from sfp.store.datasets import Dataset

SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}


@dataclass(frozen=True)
class Drawn:
    """What goes with a picture. Its sentences have no final full stop."""

    numbers: pd.DataFrame  # for the CSV
    subject: str  # what the picture shows, for a figure that has no caption of its own
    legend: list[str] = field(default_factory=list)  # how to read it, and what it leaves out
    data_caveats: list[str] = field(default_factory=list)  # of images that have no results


@dataclass(frozen=True)
class Source:
    """A figure's settings, with all that it may draw from."""

    figure: Figure
    results: dict[str, Results]  # by experiment
    dataset: Callable[[str], Dataset | None]  # an experiment's, if it is on this disk
    looks: Mapping[str, Look]  # by method
    names: Mapping[str, str]  # the style's

    def methods_in(self, rows: pd.DataFrame) -> list[str]:
        """Return the methods that have rows, in the order of the legend."""
        present = set(rows["method"])
        shown = tidy.methods_of(self.results, self.figure.methods)
        return [method for method in shown if method in present]

    def method_label(self, method: str) -> str:
        """Name a method, with a mark if it was told the groups."""
        name = self.names.get(method, method)
        return name + notes.MARK if method in self._told_groups else name

    @cached_property
    def _told_groups(self) -> set[str]:
        return set(notes.told_groups(self.results))

    def group_label(self, group: str) -> str:
        """Name a class, an environment, a side or a group, under the figure's `by`."""
        by = self.figure.by
        if by == "all":
            return ""
        if by == "side" and group not in self.names:
            return f"{group} samples"
        is_class_number = by in ("class", "class_ood") and group.isdigit()
        if is_class_number and group not in self.names:
            return f"Class {group}" if self.figure.kind == "curves" else group
        return shown_name(group, self.names)

    def title(self, experiment: str, *parts: str) -> str:
        """Title a panel. The experiment is named only if the figure has several."""
        titles = self.figure.experiments
        first = titles.get(experiment, "") if len(titles) > 1 else ""
        given = [part for part in (first, *parts) if part]
        return ", ".join(given)

    def split_label(self, split: str) -> str:
        """Name a split, if the figure has several. Otherwise the y axis names it."""
        return SPLIT_NAMES[split] if len(self.figure.splits) > 1 else ""

    def score_name(self, quantity: str = "accuracy") -> str:
        """Say in lower case what is measured, such as 'worst-group test accuracy'."""
        words = []
        if self.figure.metric != "accuracy":
            metric = METRICS[self.figure.metric].title.lower()
            words.append(metric.replace(" ", "-"))
        if len(self.figure.splits) == 1:
            words.append(SPLIT_NAMES[self.figure.splits[0]])
        return " ".join([*words, quantity])

    def quantity(self, quantity: str = "accuracy") -> Quantity:
        """Describe the y axis of an accuracy or a loss."""
        label = capitalised(self.score_name(quantity))
        if quantity == "loss":
            return Quantity(label, least=0)
        return Quantity(f"{label} (%)", least=0, most=100)

    def why_empty(self, experiment: str) -> str:
        """Return the mark for a place that has nothing to show of an experiment."""
        results = self.results.get(experiment)
        return NOT_RUN if results and results.left_out else MISSING

    def mark_if_empty(self, experiment: str, rows: pd.DataFrame) -> str:
        """Return the mark for a place whose rows have no mean, and nothing for any other."""
        if rows["mean"].notna().any():
            return ""
        return self.why_empty(experiment)

    def of_test_scores(self) -> "Source":
        """Return the source for a kind that shows test scores, whatever `splits` says."""
        return replace(self, figure=self.figure.replace(splits=["test"]))

    def explain_intervals(self, rows: pd.DataFrame, marks: str, ranges: str) -> list[str]:
        """Say what the means of these rows are over, and what their intervals cover.

        `marks` and `ranges` are what the picture shows them as, such as 'Lines' and 'bands'.
        """
        seeds = rows["seeds"]
        counts = seeds[seeds > 0]
        if counts.empty:
            return []
        is_pooled = self.figure.pool and self.figure.kind == "curves"
        unit = "experiment" if is_pooled else "seed"
        if counts.max() == 1:
            return [f"{marks} are of one {unit} each, and so have no interval"]

        count = f"{counts.max():.0f}"
        if counts.min() < counts.max():
            count = f"{counts.min():.0f} to {count}"
        has_images = rows["total_ci_low"].notna().any()
        paired = bool(self.figure.baseline)
        meaning = notes.interval_meaning(self.results, paired=paired, over_images=has_images)
        means = f"{marks} are means over {count} {unit}s"
        sentence = f"{means}; the {ranges}' {meaning}"
        if has_images and "loss" in self.figure.quantities:
            sentence += f" (for the loss, of {unit}s alone)"
        return [sentence]


def shown_name(group: str, names: Mapping[str, str]) -> str:
    """Return what a group is shown as: by its own name in the style, or else part by part."""
    if group in names:
        return names[group]
    parts = group.split(", ")
    shown = [names.get(part) or in_words(part) for part in parts]
    return ", ".join(shown)


def in_words(group: str) -> str:
    """Reword the synthetic datasets' environments, stored as 'env 1 (0.9)' and 'test (0)'."""
    found = re.fullmatch(r"(?:env \d+|test) \(([\d.]+)\)", group)
    if not found:
        return group
    bias = found[1]
    return f"bias {bias}" if float(bias) else "no bias"


def capitalised(text: str) -> str:
    """Capitalise the first letter, and leave the rest as it is."""
    return text[:1].upper() + text[1:]


def matching(rows: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    """Return the rows that have these values in these columns."""
    for column, value in wanted.items():
        rows = rows[rows[column] == value]
    return rows
