"""report.html: one file, with its images inside, that opens offline."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from sfp.core.files import read_json
from sfp.report.results import interval_note, warnings_for
from sfp.report.tables.results import results_table
from sfp.specs.table import Table

PROVENANCE = ["device", "precision", "sfp", "torch", "python", "commit"]


def template(name: str) -> jinja2.Template:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    settings: Any = {"loader": loader, "autoescape": True, "undefined": jinja2.StrictUndefined}
    return jinja2.Environment(**settings).get_template(name)


def report_page(output: Any) -> str:
    study, results = output.study, output.results(output.study.experiments)
    tables = [(name, table.caption, output.rendered(name)) for name, table in study.tables.items()]
    if results and all(table.kind == "claims" for table in study.tables.values()):
        tables.insert(0, ("results", "", results_table(Table(), results, output.style.names)))
    reported = [name for name, each in study.experiments.items() if each.shortcut_report]
    shortcuts = {name: output.source / "shortcuts" / name for name in reported}
    return template("report.html.j2").render(
        output=output,
        warnings=warnings_for(results),
        intervals=interval_note(results),
        results=results,
        tables=tables,
        shortcuts=_stored(shortcuts, "facts.json"),
        cards=_stored(output.cards, "card.json"),
        provenance=_provenance([each.runs for each in results.values()]) if results else [],
        embedded=lambda path: data_url(path.read_bytes(), "png"),
    )


def _stored(folders: dict[str, Path], file: str) -> list[tuple[str, Path, dict[str, Any]]]:
    present = {name: path for name, path in folders.items() if (path / file).exists()}
    return [(name, path, read_json(path / file)) for name, path in present.items()]


def data_url(image: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def _provenance(tables: list[pd.DataFrame]) -> list[dict[str, Any]]:
    runs = pd.concat(tables).drop_duplicates("run")
    groups = runs[runs["status"] != "missing"].groupby(PROVENANCE)
    table = pd.DataFrame({"runs": groups.size(), "minutes": groups["seconds"].sum() / 60})
    table["peak memory (MB)"] = groups["peak_memory_mb"].max().astype(int)
    return list(table.round(1).reset_index().to_dict("records"))
