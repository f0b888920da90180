"""report.html: one file that opens offline, with its pictures and their numbers inside."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from PIL import Image

from sfp.core.files import read_json, write_atomic
from sfp.report import notes
from sfp.report.output import StudyOutput
from sfp.report.results import Results
from sfp.report.tables import Rendered
from sfp.specs.figure import title_of
from sfp.specs.table import Table

PROVENANCE = ["device", "precision", "sfp", "torch", "python", "commit"]
MEDIA_TYPES = {".png": "image/png", ".pdf": "application/pdf", ".csv": "text/csv"}
FIGURE_LINKS = {"PDF": "pdf", "Numbers (CSV)": "csv", "LaTeX": "tex"}
TABLE_LINKS = {"Numbers (CSV)": "csv", "LaTeX": "tex"}
PIXELS_PER_INCH = 144  # at which a figure's 8-point text is about as large as the page's


@dataclass(frozen=True)
class Link:
    """A file that the page holds, and offers to save."""

    text: str
    file_name: str
    url: str


@dataclass(frozen=True)
class ShownFigure:
    """A figure, as the page shows it."""

    name: str
    title: str
    caption: str
    url: str
    width: int  # in CSS pixels
    links: list[Link]


@dataclass(frozen=True)
class ShownTable:
    """A table, as the page shows it."""

    name: str
    title: str
    spec: Table
    rendered: Rendered
    links: list[Link]


@dataclass(frozen=True)
class ShownCard:
    """A dataset's card, as the page shows it."""

    name: str
    facts: dict[str, Any]  # card.json
    samples_url: str  # empty where only the numbers were kept


def write_page(output: StudyOutput, gaps: Sequence[str] = ()) -> None:
    """Write the study's report.html. `gaps` lists what a redraw could not give."""
    results = output.results(output.study.experiments)
    tables = _tables(output)
    claims = [table for table in tables if table.spec.kind == "claims"]
    searches = [table for table in tables if table.spec.kind == "sweep"]
    scores = [table for table in tables if table.spec.kind not in ("claims", "sweep")]
    if results and not scores:
        default = Table()
        rendered = output.render(default)
        scores = [ShownTable("results", "Results", default, rendered, links=[])]
    leading = None  # the table that heads a page without claims
    if scores and not claims:
        leading = scores.pop(0)

    page = _template("report.html.j2").render(
        name=output.name,
        scale=output.study.scale,
        stamps=notes.stamps(results, output.is_rehearsal),
        gaps=gaps,
        claims=claims,
        leading=leading,
        figures=[_figure(output, name) for name in output.study.figures],
        tables=scores,
        shortcuts=_shortcuts(output),
        searches=searches,
        caveats=notes.caveats(results, rehearsal=output.is_rehearsal, names=output.style.names),
        advice=notes.advice(results),
        settings={name: each.about["settings"] for name, each in results.items()},
        cards=_cards(output),
        provenance=_provenance(results),
    )
    write_atomic(output.out / "report.html", page)


def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)


def _figure(output: StudyOutput, name: str) -> ShownFigure:
    folder = output.out / "figures"
    picture = folder / f"{name}.png"
    with Image.open(picture) as image:
        inches = image.width / output.style.dpi
    caption_file = folder / f"{name}.caption.txt"
    return ShownFigure(
        name=name,
        title=title_of(name),
        caption=caption_file.read_text(encoding="utf-8").strip(),
        url=_data_url(picture),
        width=round(inches * PIXELS_PER_INCH),
        links=_links(folder, name, FIGURE_LINKS),
    )


def _tables(output: StudyOutput) -> list[ShownTable]:
    tables = []
    for name, spec in output.study.tables.items():
        links = _links(output.out / "tables", name, TABLE_LINKS)
        shown = ShownTable(
            name=name,
            title=title_of(name),
            spec=spec,
            rendered=output.rendered(name),
            links=links,
        )
        tables.append(shown)
    return tables


def _links(folder: Path, name: str, suffixes: dict[str, str]) -> list[Link]:
    """Embed the files of a figure or a table. `suffixes` has the suffix for each link's text."""
    links = []
    for text, suffix in suffixes.items():
        path = folder / f"{name}.{suffix}"
        link = Link(text, file_name=path.name, url=_data_url(path))
        links.append(link)
    return links


def _data_url(path: Path) -> str:
    media_type = MEDIA_TYPES.get(path.suffix, "text/plain")
    content = base64.b64encode(path.read_bytes()).decode()
    return f"data:{media_type};base64,{content}"


def _shortcuts(output: StudyOutput) -> dict[str, dict[str, Any]]:
    """Read the facts of each shortcut report that has been made, by experiment."""
    found = {}
    for name, experiment in output.study.experiments.items():
        path = output.source / "shortcuts" / name / "facts.json"
        if experiment.shortcut_report and path.exists():
            found[name] = read_json(path)
    return found


def _cards(output: StudyOutput) -> list[ShownCard]:
    cards = []
    for name, folder in output.cards.items():
        facts_file = folder / "card.json"
        if not facts_file.exists():
            continue
        samples = folder / "samples.png"
        samples_url = _data_url(samples) if samples.exists() else ""
        cards.append(ShownCard(name, read_json(facts_file), samples_url))
    return cards


def _provenance(results: dict[str, Results]) -> list[dict[str, Any]]:
    """Count the runs, their minutes and their memory, for each device and set of versions."""
    tables = [each.runs.query("status != 'missing'") for each in results.values()]
    tables = [table for table in tables if len(table)]
    if not tables:
        return []
    runs = pd.concat(tables).drop_duplicates("run")
    by_setup = runs.groupby(PROVENANCE)
    minutes = by_setup["seconds"].sum() / 60
    peak_memory = by_setup["peak_memory_mb"].max()
    columns = {
        "runs": by_setup.size(),
        "minutes": minutes.round(1),
        "peak memory (MB)": peak_memory.astype(int),
    }
    table = pd.DataFrame(columns).reset_index()
    return list(table.to_dict("records"))
