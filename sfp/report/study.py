"""A study's summary, figures, tables and report, from its collected experiments."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from sfp.core.files import write_atomic
from sfp.report.results import Results, warnings_for
from sfp.report.tables import formats
from sfp.report.tables import results as tables
from sfp.report.tables.claims import claims_table
from sfp.report.tables.latex import to_latex
from sfp.specs.site import Style
from sfp.specs.study import Study
from sfp.specs.views import Figure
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

    def results(self, names: Iterable[str]) -> dict[str, Results]:
        return {name: Results(self.source / "experiments" / name) for name in names}

    def summary(self) -> None:
        results = self.results(self.study.experiments)
        runs = [each.runs.assign(experiment=name) for name, each in results.items()]
        table = pd.concat(runs) if runs else pd.DataFrame(columns=["experiment"])
        table.insert(0, "experiment", table.pop("experiment"))
        write_atomic(self.out / "runs.csv", formats.to_csv(table))
        write_atomic(self.out / "summary.csv", formats.to_csv(tables.summary(results)))
        write_atomic(self.out / "summary.txt", tables.summary_text(results))

    def figure(self, name: str) -> None:
        from sfp.report.figures import bars, channels, curves, samples
        from sfp.report.figures.canvas import styled

        figure = self.study.figures[name]
        with styled(self.style, figure.width) as canvas:
            if figure.kind == "samples":
                found = {title: self.dataset(key) for key, title in figure.experiments.items()}
                datasets = {title: data for title, data in found.items() if data}
                samples.draw_samples(canvas, datasets, figure.by)
                notes = [caveat for data in datasets.values() for caveat in data.meta.caveats]
            else:
                results = self.results(figure.experiments)
                notes = warnings_for(results, figure.methods)
                if figure.kind == "theory":
                    curves.draw_theory(canvas)
                elif figure.kind == "curves":
                    curves.draw_curves(canvas, figure, results, self._sampled(figure))
                else:
                    kinds = {"saliency": curves.draw_saliency, "trend": curves.draw_trend}
                    kinds |= {"bars": bars.draw_bars, "channels": channels.draw_channels}
                    kinds |= {"sensitivity": channels.draw_sensitivity}
                    kinds[figure.kind](canvas, figure, results)
            canvas.stamp(list(dict.fromkeys(notes)))
            canvas.save(self.out / "figures" / name)

    def rendered(self, name: str) -> tables.Rendered:
        table = self.study.tables[name]
        results = self.results(self.study.sources(table))
        if table.kind == "claims":
            rendered = claims_table(table, results, self.study.scale)
        else:
            make = tables.sweep_table if table.kind == "sweep" else tables.results_table
            rendered = make(table, results, self.style.names)
        rendered.notes.extend(f"{note}." for note in warnings_for(results, table.methods))
        return rendered

    def table(self, name: str) -> None:
        numbers, shown, notes, best = self.rendered(name)
        stem = self.out / "tables" / name
        write_atomic(Path(f"{stem}.csv"), formats.to_csv(numbers))
        write_atomic(Path(f"{stem}.md"), formats.to_markdown(shown, notes))
        write_atomic(
            Path(f"{stem}.tex"),
            to_latex(
                shown, notes, self.study.tables[name].caption or name, f"{self.name}-{name}", best
            ),
        )

    def dataset(self, experiment: str) -> Dataset | None:
        folder = self.data.get(self.study.experiments[experiment].dataset)
        return load_dataset(folder) if folder and folder.exists() else None

    def _sampled(self, figure: Figure) -> Dataset | None:
        return self.dataset(next(iter(figure.experiments))) if figure.with_samples else None
