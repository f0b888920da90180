"""A figure's caption, as plain text and in a LaTeX float."""

from collections.abc import Iterable

from sfp.report.tables.formats import latex_name


def paragraph(sentences: Iterable[str]) -> str:
    """Join sentences on one line, each once and each with an end."""
    ended = []
    for sentence in sentences:
        line = " ".join(sentence.split())
        if not line:
            continue
        if not line.endswith((".", "?", "!")):
            line += "."
        ended.append(line)
    return " ".join(dict.fromkeys(ended))


def latex_float(name: str, caption: str, label: str, width: float, spans_page: bool) -> str:
    """Return a `figure`, or a `figure*`, for the picture NAME.pdf of `width` inches.

    The picture keeps its own size, and so its font's, unless the line is narrower.
    """
    environment = "figure*" if spans_page else "figure"
    shown_width = rf"\ifdim\linewidth<{width:g}in\linewidth\else{width:g}in\fi"
    lines = [
        rf"% Needs \usepackage{{graphicx}}. Keep this file beside {name}.pdf, and \input it.",
        rf"\begin{{{environment}}}[tp]",
        r"  \centering",
        r"  \edef\sfpfolder{\ifx\CurrentFilePath\empty\else\CurrentFilePath/\fi}",
        rf"  \includegraphics[width={shown_width}]{{\sfpfolder {name}.pdf}}",
        rf"  \caption{{{latex_name(caption)}}}",
        rf"  \label{{fig:{label}}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"
