"""A study's summary, figures, tables and report, from its collected experiments."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name

from sfp.core.errors import UserError
from sfp.core.files import new_folder, read_json, write_atomic, write_json
from sfp.planning.plan import Plan
from sfp.planning.rehearsal import CAVEAT, is_rehearsal
from sfp.report.page import report_page
from sfp.report.results import FORMAT, Results, warnings_for
from sfp.report.tables import formats
from sfp.report.tables import results as tables
from sfp.report.tables.claims import claims_table
from sfp.specs.base import validated
from sfp.specs.study import Study
from sfp.specs.style import Style
from sfp.store.datasets import Dataset, load_dataset


@dataclass
class StudyOutput:
    name: str
    study: Study
    style: Style
    out: Path
    source: Path  # holds experiments/, and any shortcuts/
    cards: dict[str, Path] = field(default_factory=dict)  # by dataset name
    data: dict[str, Path] = field(default_factory=dict)
    _read: dict[tuple[str, str], Results] = field(default_factory=dict, init=False)

    def results(self, names: Collection[str], selection: str = "own") -> dict[str, Results]:
        """Under each experiment's own rule, or under another that `collect` was asked for."""
        for name in names:
            if (name, selection) not in self._read:
                folder = self.source / "experiments" / name
                is_own = selection in ("own", self.study.experiments[name].selection)
                folder = folder if is_own else folder / "selection" / selection
                self._read[name, selection] = Results(folder)
        return {name: self._read[name, selection] for name in names}

    def summary(self) -> None:
        results = self.results(self.study.experiments)
        write_atomic(self.out / "runs.csv", formats.to_csv(tables.all_runs(results)))
        write_atomic(self.out / "summary.csv", formats.to_csv(tables.summary(results)))
        write_atomic(self.out / "summary.txt", tables.summary_text(results))

    def figure(self, name: str) -> None:
        from sfp.report.figures.canvas import styled
        from sfp.report.figures.numbers import Source

        figure = self.study.figures[name]
        results = self.results(figure.experiments if figure.needs_runs else (), figure.selection)
        methods = [method for each in self.study.experiments.values() for method in each.methods]
        files = {"bars": "bars", "samples": "samples", "channels": "channels"}
        file = (files | {"sensitivity": "channels"}).get(figure.kind, "curves")
        draw = resolve_name(f"sfp.report.figures.{file}:{figure.kind}_figure")
        with styled(self.style, figure.width, methods) as canvas:
            draw(canvas, Source(figure, results, self.dataset))
            canvas.stamp([*self._stamp, *warnings_for(results, figure.methods, brief=True)])
            canvas.save(self.out / "figures" / name)
        write_atomic(self.out / "figures" / f"{name}.caption.txt", figure.caption)
        write_atomic(self.out / "figures" / f"{name}.tex", f"\\includegraphics{{{name}.pdf}}")

    @property
    def _stamp(self) -> list[str]:
        return [CAVEAT] if is_rehearsal(self.name) else []

    def rendered(self, name: str) -> tables.Rendered:
        table = self.study.tables[name]
        results = self.results(self.study.sources(table), table.selection)
        if table.kind == "claims":
            rendered = claims_table(table, results, self.study.scale, judged=not self._stamp)
        else:
            make = tables.sweep_table if table.kind == "sweep" else tables.results_table
            rendered = make(table, results, self.style.names)
        notes = dict.fromkeys([*self._stamp, *warnings_for(results, table.methods)])
        rendered.notes.extend(f"{note}." for note in notes)
        return rendered

    def table(self, name: str) -> None:
        numbers, shown, notes, best = self.rendered(name)
        stem = self.out / "tables" / name
        write_atomic(Path(f"{stem}.csv"), formats.to_csv(numbers))
        write_atomic(Path(f"{stem}.md"), formats.to_markdown(shown, notes, best))
        caption, label = self.study.tables[name].caption or name, f"{self.name}-{name}"
        write_atomic(Path(f"{stem}.tex"), formats.to_latex(shown, notes, caption, label, best))

    def report(self) -> None:
        write_atomic(self.out / "report.html", report_page(self))

    def everything(self) -> None:
        """Sample sheets are left out where their data are not on disk."""
        self.summary()
        for name, figure in self.study.figures.items():
            if figure.needs_runs or all(map(self.dataset, figure.experiments)):
                self.figure(name)
        for name in self.study.tables:
            self.table(name)
        self.report()

    def dataset(self, experiment: str) -> Dataset | None:
        folder = self.data.get(self.study.experiments[experiment].dataset)
        return load_dataset(folder) if folder and folder.exists() else None


def live_output(plan: Plan, study: str) -> StudyOutput:
    folders, results = plan.datasets(study), plan.results
    cards = {name: results / "cards" / folder for name, folder in folders.items()}
    data = {name: results / "data" / folder for name, folder in folders.items()}
    out = results / study
    return StudyOutput(study, plan.study(study), plan.config.style, out, out, cards, data)


def write_figure(plan: Plan, study: str, name: str) -> None:
    """Draw one figure of a study."""
    live_output(plan, study).figure(name)


def write_table(plan: Plan, study: str, name: str) -> None:
    """Write one table of a study."""
    live_output(plan, study).table(name)


def write_summary(plan: Plan, study: str) -> None:
    """Write a study's summary and its list of runs."""
    live_output(plan, study).summary()


def write_report(plan: Plan, study: str) -> None:
    """Write a study's report.html."""
    live_output(plan, study).report()


def draw_partial(plan: Plan, study: str) -> None:
    """Into a folder of its own, so that a figure with gaps never passes for the final one."""
    from sfp.report.collect import collect_experiment

    out = plan.results / study / "partial"
    with new_folder(out) as scratch:
        for name in plan.study(study).experiments:
            collect_experiment(plan, study, name, scratch / "experiments" / name)
        replace(live_output(plan, study), out=scratch, source=scratch).everything()
    print((out / "summary.txt").read_text(encoding="utf-8"))
    print(f"Report: {out / 'report.html'}")


def save_reference(plan: Plan, study: str) -> None:
    """Numbers only: images of the data stay out, since most may not be redistributed."""
    live, results = live_output(plan, study), plan.results
    with new_folder(results / "reference" / study) as scratch:
        study_json = {"format": FORMAT, "study": live.study.model_dump(mode="json")}
        write_json(scratch / "study.json", study_json)
        for folder in (Path("experiments", name) for name in live.study.experiments):
            hidden = shutil.ignore_patterns(".*")
            shutil.copytree(live.out / folder, scratch / folder, ignore=hidden)
        for name, card in live.cards.items():
            (scratch / "cards" / name).mkdir(parents=True)
            shutil.copyfile(card / "card.json", scratch / "cards" / name / "card.json")
        shutil.copyfile(live.out / "summary.csv", scratch / "summary.csv")
    print(f"Saved {results / 'reference' / study}")


def redraw(plan: Plan) -> None:
    results, style = plan.results, plan.config.style
    stored = sorted((results / "reference").glob("*/study.json"))
    if not stored:
        raise UserError(f"{results}/reference holds no study. Save one: snakemake STUDY.reference")
    for path in stored:
        source = path.parent
        study = validated(Study, read_json(path, FORMAT)["study"], str(path))
        cards = {card.name: card for card in sorted(source.glob("cards/*"))}
        with new_folder(results / "redrawn" / source.name) as scratch:
            StudyOutput(source.name, study, style, scratch, source, cards).everything()
        print(f"Report: {results / 'redrawn' / source.name / 'report.html'}")
