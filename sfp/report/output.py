"""A study's summary, figures and tables, written from its collected experiments."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sfp.planning.plan import Plan
from sfp.planning.rehearsal import is_rehearsal
from sfp.report import tables
from sfp.report.results import Results
from sfp.specs.figure import Figure
from sfp.specs.study import Study
from sfp.specs.style import Style
from sfp.specs.table import Table
from sfp.store.datasets import Dataset, load_dataset


@dataclass
class StudyOutput:
    """Where a study's results are, and where what is made of them goes."""

    name: str
    study: Study
    style: Style
    out: Path
    source: Path  # holds experiments/, and any shortcuts/
    cards: dict[str, Path] = field(default_factory=dict)  # by dataset name
    data: dict[str, Path] = field(default_factory=dict)  # by experiment
    left_out: dict[str, str] = field(default_factory=dict)  # the reason, by experiment
    _results: dict[tuple[str, str], Results] = field(default_factory=dict, init=False)
    _tables: dict[str, tables.Rendered] = field(default_factory=dict, init=False)

    @property
    def is_rehearsal(self) -> bool:
        """Whether its results are those of a few steps on a sample."""
        return is_rehearsal(self.name)

    def results(self, names: Iterable[str], selection: str = "own") -> dict[str, Results]:
        """Return experiments' results, under their own rule or another that was collected."""
        found = {}
        for name in names:
            key = (name, selection)
            if key not in self._results:
                self._results[key] = self._read(name, selection)
            found[name] = self._results[key]
        return found

    def _read(self, name: str, selection: str) -> Results:
        """Read an experiment's folder for a rule, or stand in for one that is absent."""
        experiment = self.study.experiments[name]
        if name in self.left_out:
            return Results.absent(experiment, self.left_out[name])
        folder = self.source / "experiments" / name
        if selection != "own":
            own = self.results([name])[name]
            if own.left_out or selection == own.about["selection"]:
                return own
            folder = folder / "selection" / selection
        if not folder.exists():
            return Results.absent(experiment)
        return Results(folder)

    def dataset(self, experiment: str) -> Dataset | None:
        """Open an experiment's dataset, if it is on this disk."""
        folder = self.data.get(experiment)
        if folder and folder.exists():
            return load_dataset(folder)
        return None

    def write_summary(self) -> None:
        """Write summary.csv, summary.txt and runs.csv."""
        results = self.results(self.study.experiments)
        tables.write_summary(results, self.out, self.is_rehearsal)

    def write_figure(self, name: str) -> list[str]:
        """Write a figure's files, and list what is marked on it in place of being drawn."""
        # Matplotlib and seaborn take seconds to import, and the other outputs need neither.
        from sfp.report.figures.kinds import write_figure_files
        from sfp.report.figures.looks import deal_looks
        from sfp.report.figures.source import Source

        figure = self.study.figures[name]
        experiments = list(figure.experiments)
        if not figure.needs_runs:  # it only has to say which are left out
            experiments = [each for each in experiments if each in self.left_out]
        results = self.results(experiments, figure.selection)
        with_runs = [each for each in self.study.figures.values() if each.needs_runs]
        line_ups = [self.line_up(each) for each in with_runs]
        looks = deal_looks(line_ups, self.style.colors)
        source = Source(figure, results, self.dataset, looks, self.style.names)
        canvas = write_figure_files(
            source,
            self.style,
            stem=self.out / "figures" / name,
            label=self._label(name),
            rehearsal=self.is_rehearsal,
        )
        return list(dict.fromkeys(canvas.gaps))

    def line_up(self, figure: Figure) -> list[str]:
        """List the methods that a figure shows."""
        trained = []
        for name in figure.experiments:
            trained += self.methods_of(name)
        return list(dict.fromkeys(figure.methods or trained))

    def methods_of(self, experiment: str) -> list[str]:
        """List an experiment's methods, without reading results that may not be collected yet."""
        return list(self.study.experiments[experiment].methods)

    def rendered(self, name: str) -> tables.Rendered:
        """Return one of the study's tables, which is computed only once."""
        if name not in self._tables:
            self._tables[name] = self.render(self.study.tables[name])
        return self._tables[name]

    def render(self, table: Table) -> tables.Rendered:
        """Compute any table of this study's results."""
        return tables.render(
            table,
            self.results(self.study.sources(table), table.selection),
            names=self.style.names,
            scale=self.study.scale,
            rehearsal=self.is_rehearsal,
        )

    def write_table(self, name: str) -> None:
        """Write a table as CSV, Markdown and LaTeX."""
        caption = self.study.tables[name].caption or name
        stem = self.out / "tables" / name
        tables.write_table(self.rendered(name), stem, caption, self._label(name))

    def _label(self, name: str) -> str:
        """Return what LaTeX refers to a figure or a table by."""
        return f"{self.name}-{name}"


def live_output(plan: Plan, study: str) -> StudyOutput:
    """Describe a study as it is in this checkout's results."""
    folder = plan.results / study
    body = plan.study(study)
    reasons = {name: plan.why_left_out(study, name) for name in body.experiments}
    cards = plan.results / "cards"
    return StudyOutput(
        name=study,
        study=body,
        style=plan.config.style,
        out=folder,
        source=folder,
        cards={name: cards / each for name, each in plan.datasets(study).items()},
        data=data_folders(plan, study),
        left_out={name: reason for name, reason in reasons.items() if reason},
    )


def data_folders(plan: Plan, study: str) -> dict[str, Path]:
    """Return the folder that each experiment's dataset has, or would have."""
    experiments = plan.study(study).experiments
    return {name: plan.results / "data" / plan.data_of(study, name) for name in experiments}
