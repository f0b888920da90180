"""Each kind of figure, and the writing of a figure's five files."""

from collections.abc import Callable
from pathlib import Path

from sfp.core.files import write_atomic
from sfp.report import notes, tidy
from sfp.report.figures.bars import bars_figure
from sfp.report.figures.canvas import STAND_IN, Canvas
from sfp.report.figures.caption import latex_float, paragraph
from sfp.report.figures.channels import channels_figure
from sfp.report.figures.curves import curves_figure, saliency_figure, trend_figure
from sfp.report.figures.panels import MISSING
from sfp.report.figures.samples import samples_figure
from sfp.report.figures.sensitivity import sensitivity_figure
from sfp.report.figures.simulation import theory_figure
from sfp.report.figures.source import Drawn, Source
from sfp.report.figures.theme import themed
from sfp.report.tables.formats import to_csv
from sfp.specs.style import Style

# A new kind is added here, and to KINDS in sfp.specs.figure.
DRAWERS: dict[str, Callable[[Canvas, Source], Drawn]] = {
    "samples": samples_figure,
    "curves": curves_figure,
    "bars": bars_figure,
    "saliency": saliency_figure,
    "channels": channels_figure,
    "sensitivity": sensitivity_figure,
    "trend": trend_figure,
    "theory": theory_figure,
}


def write_figure_files(
    source: Source, style: Style, stem: Path, label: str, rehearsal: bool = False
) -> Canvas:
    """Write STEM.png, .pdf, .csv, .caption.txt and .tex, and return the canvas that was drawn on.

    Args:
        source: The figure's settings and results.
        style: The project's style.
        stem: The path of the files, without a suffix.
        label: What LaTeX refers to the figure by, after 'fig:'.
        rehearsal: Whether the results are those of a rehearsal.
    """
    figure = source.figure
    with themed(style):
        canvas = Canvas(style, figure)
        drawn = DRAWERS[figure.kind](canvas, source)
        for method in _lacking_methods(source):
            canvas.gaps.append(f"{method} ({MISSING})")
        canvas.stamp(_stamps(source, drawn, rehearsal))
        png = Path(f"{stem}.png")
        pdf = Path(f"{stem}.pdf")
        canvas.save(png, pdf)

    caption = _caption(source, drawn, rehearsal)
    spans_page = canvas.width > style.column_width
    snippet = latex_float(
        name=stem.name,
        caption=caption,
        label=label,
        width=canvas.width,
        spans_page=spans_page,
    )
    numbers = drawn.numbers.drop(columns="values", errors="ignore")
    write_atomic(Path(f"{stem}.csv"), to_csv(numbers))
    write_atomic(Path(f"{stem}.caption.txt"), caption, "\n")
    write_atomic(Path(f"{stem}.tex"), snippet)
    return canvas


def _lacking_methods(source: Source) -> list[str]:
    """List the methods that a figure asks for by name and that stored results do not have."""
    if not source.figure.needs_runs:
        return []
    stored = tidy.methods_of(source.results)
    return [method for method in source.figure.methods if method not in stored]


def _stamps(source: Source, drawn: Drawn, rehearsal: bool) -> list[str]:
    """List the warnings to print in red on the picture, each once."""
    stamps = notes.stamps(source.results, rehearsal)
    if notes.is_stand_in(drawn.data_caveats):
        stamps.append(STAND_IN)
    return list(dict.fromkeys(stamps))


def _caption(source: Source, drawn: Drawn, rehearsal: bool) -> str:
    """Say what the figure shows, then how to read it, then what to beware of."""
    figure = source.figure
    caveats = notes.caveats(
        source.results,
        figure.methods,
        rehearsal,
        names=source.names,
        titles=figure.experiments,
    )
    subject = figure.caption.strip() or drawn.subject
    told = notes.told_note(source.results, figure.methods, source.names)
    lacking = [f"There are no results of {method}" for method in _lacking_methods(source)]
    sentences = [
        subject,
        *drawn.legend,
        told,
        *lacking,
        *drawn.data_caveats,
        *caveats,
    ]
    return paragraph(sentences)
