"""What each collected result, figure and table is made from: runs, settings and our own code."""

from functools import cache
from pathlib import Path
from typing import Any

import sfp
from sfp.core.files import digest, file_digest, record_in, write_atomic
from sfp.planning.plan import Plan
from sfp.planning.rehearsal import source_of_sample
from sfp.store import freshness

# The files that each kind of job writes, under results/.
FILES = {
    "sample": ["data/{name}/meta.json"],
    "card": ["cards/{name}"],
    "check": ["{study}/checks/{name}"],
    "collect": ["{study}/experiments/{name}"],
    "shortcut": ["{study}/shortcuts/{name}"],
    "figure": ["{study}/figures/{name}." + suffix for suffix in ("png", "pdf", "csv")],
    "table": ["{study}/tables/{name}." + suffix for suffix in ("tex", "md", "csv")],
    "summary": ["{study}/summary.csv", "{study}/summary.txt", "{study}/runs.csv"],
    "report": ["{study}/report.html"],
}
SCORING = ("specs/scoring.py", "report/*.py")


class Outputs:
    """An output is named as its job is: a kind, then a study and a name or a dataset's folder."""

    def __init__(self, plan: Plan, results: Path) -> None:
        self.plan, self.results = plan, results

    def record(self, kind: str, *names: str) -> None:
        write_atomic(self._record(kind, *names), self._state(kind, *names))

    def is_current(self, kind: str, *names: str) -> bool:
        return self._recorded(kind, *names) == self._state(kind, *names)

    def _record(self, *parts: str) -> Path:
        return self.results / "jobs" / "made" / ".".join(parts).replace("/", ".")

    def _recorded(self, *parts: str) -> str | None:
        path = self._record(*parts)
        return path.read_text(errors="replace") if path.exists() else None

    def _state(self, kind: str, *names: str) -> str:
        key = digest([sfp.__version__, repr(self._sources(kind, *names))], 16)
        files = [self.results / each.format(study=names[0], name=names[-1]) for each in FILES[kind]]
        return freshness.output_state(key, files)

    def needs(self, study: str, name: str) -> Any:
        """What an experiment's data are checked against: its runs and its figures."""
        figures = self.plan.study(study).figures.values()
        runs = [trial.runs[0].name for trial in self.plan.trials(study, name)]
        return runs, [figure.dump() for figure in figures if name in figure.experiments]

    def _data(self, folder: str) -> Any:
        return record_in(self.results / "data" / folder / "meta.json")

    def _sources(self, kind: str, study: str, name: str = "") -> Any:
        if kind in ("card", "sample"):  # of a dataset, whose folder stands in the study's place
            return self._data(source_of_sample(study) if kind == "sample" else study)
        body, style = self.plan.study(study), self.plan.config.style.dump()

        def collected(experiments: Any) -> list[Any]:
            return [(each, self._recorded("collect", study, each)) for each in experiments]

        def data_of(experiment: str) -> Any:
            return self._data(self.plan.data_of(study, experiment))

        if kind == "check":
            return self.needs(study, name), data_of(name)
        if kind == "collect":
            folders = [self.results / "runs" / run for run in self.plan.runs(study, [name])]
            results = [(path.name, freshness.provenance_of(path).get("result")) for path in folders]
            settings = body.experiments[name].dump(), body.selections(name)
            return settings, data_of(name), results, _code(*SCORING)
        if kind == "figure":
            figure = body.figures[name]
            shown = None if figure.needs_runs else [*map(data_of, figure.experiments)]
            code = _code(*SCORING, "report/figures/*.py")
            return figure.dump(), style, shown or collected(figure.experiments), code
        code = _code(*SCORING, "report/tables/*.py")
        if kind == "table":
            table = body.tables[name]
            return table.dump(), body.scale, style["names"], collected(body.sources(table)), code
        if kind == "shortcut":
            return style, collected([name]), _code("audit/*.py")
        page = [body.dump(), style, _code("report/templates/*")] if kind == "report" else None
        return collected(body.experiments), page, code


@cache
def _code(*patterns: str) -> str:
    package = Path(sfp.__file__).parent
    return digest([file_digest(path) for each in patterns for path in sorted(package.glob(each))])
