"""What each output was made from, by content. Times and Snakemake's records can be lost."""

from pathlib import Path
from typing import Any

import sfp
from sfp.core.files import digest, read_json, write_atomic
from sfp.planning.plan import Plan
from sfp.store.identity import provenance_of, run_folder


class Freshness:
    """An output is named as its job is: a kind, then a study and a name or a dataset's folder."""

    def __init__(self, plan: Plan, results: Path) -> None:
        self.plan, self.results = plan, results

    def record(self, kind: str, *names: str) -> None:
        write_atomic(self._path(kind, *names), self._key(kind, *names))

    def is_current(self, kind: str, *names: str) -> bool:
        return self._recorded(kind, *names) == self._key(kind, *names)

    def _path(self, *names: str) -> Path:
        return self.results / "jobs" / "made" / ".".join(names)

    def _recorded(self, *names: str) -> str | None:
        return self._path(*names).read_text() if self._path(*names).exists() else None

    def _key(self, kind: str, *names: str) -> str:
        sources = self._data(*names) if kind == "card" else self._sources(kind, *names)
        return digest([sfp.__version__, repr(sources)], 16)

    def _data(self, folder: str) -> Any:
        meta = self.results / "data" / folder / "meta.json"
        return read_json(meta) if meta.exists() else None

    def _sources(self, kind: str, study: str, name: str = "") -> Any:
        body, style = self.plan.config.studies[study], self.plan.config.style.dump()

        def collected(experiments: Any) -> list[Any]:
            return [(each, self._recorded("collect", study, each)) for each in experiments]

        def data_of(experiment: str) -> Any:
            return self._data(self.plan.data_folder(body.experiments[experiment].dataset))

        if kind in ("check", "collect"):
            runs = self.plan.runs(study, [name])
            if kind == "check":
                figures = [f.dump() for f in body.figures.values() if name in f.experiments]
                return list(runs), data_of(name), figures
            folders = [run_folder(run, self.results) for run in runs.values()]
            results = [(path.name, provenance_of(path).get("result")) for path in folders]
            return body.experiments[name].dump(), data_of(name), results
        if kind == "figure":
            figure = body.figures[name]
            shown = map(data_of, figure.experiments)
            return (
                figure.dump(),
                style,
                [*shown] if figure.kind == "samples" else collected(figure.experiments),
            )
        if kind == "table":
            table = body.tables[name]
            return table.dump(), body.scale, style["names"], collected(body.sources(table))
        if kind == "shortcut":
            return style, collected([name])
        return collected(body.experiments), [body.dump(), style] if kind == "report" else None
