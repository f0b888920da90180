"""Write a table as LaTeX that fits its column or its page, and needs only booktabs.

`layout` chooses the form. LaTeX then measures the result in the user's own document, and makes
it narrower if it must.
"""

import re

import pandas as pd

from sfp.report.tables import layout
from sfp.report.tables.formats import latex_name
from sfp.report.tables.layout import Column, Layout, Tabular
from sfp.report.tables.rendered import Rendered

MACROS = r"""% \sfpfit sets a tabular in the first of these ways that fits the line: as it is,
% in smaller type, with the spread of each \sfpcell below its mean, or scaled down.
\def\sfpbeside#1#2{#1 {\scriptsize#2}}%
\def\sfpbelow#1#2{\begin{tabular}[t]{@{}r@{}}#1\\{\scriptsize#2}\end{tabular}}%
\def\sfpset#1#2#3{\setbox0\hbox{#1\let\sfpcell#2\tabcolsep=4pt#3}}%
\def\sfpscale{\ifdefined\resizebox\setbox8\box0\setbox0\hbox{\resizebox{\linewidth}{!}{\copy8}}%
\else\ifdefined\pdfsetmatrix
\edef\sfpby{\csname strip@pt\endcsname\dimexpr1pt*\linewidth/\wd0\relax}%
\setbox8\hbox{\pdfsave\pdfsetmatrix{\sfpby\space0 0 \sfpby}\rlap{\copy0}\pdfrestore}%
\wd8=\linewidth\ht8=\sfpby\ht0\dp8=\sfpby\dp0\setbox0\box8\fi\fi}%
\def\sfpfit#1{\par\sfpset\footnotesize\sfpbeside{#1}%
\ifdim\wd0>\linewidth\sfpset\scriptsize\sfpbeside{#1}\fi
\ifdim\wd0>\linewidth\sfpset\scriptsize\sfpbelow{#1}\fi
\ifdim\wd0>\linewidth\sfpscale\fi
\hbox to\linewidth{\hfil\box0\hfil}\smallskip}%"""


def to_latex(table: Rendered, caption: str = "", label: str = "") -> str:
    """Write a float with its caption and label; or inside a float of the user's, no float.

    A table that is too long for a page continues in further floats.
    """
    return _Writer(table, caption, label).document()


class _Writer:
    """Writes one table."""

    def __init__(self, table: Rendered, caption: str, label: str) -> None:
        self.table = table
        self.label = f"tab:{label}"
        is_sentence = caption.endswith((".", "?", "!"))
        self.title = caption if is_sentence else f"{caption}."
        self.facts = " ".join(table.facts)
        self.notes = " ".join([*table.explanations, *table.caveats])
        whole_caption = f"{self.title} {self.facts}"
        self.layout = Layout(table, whole_caption, self.notes)

    def document(self) -> str:
        """Return the whole file."""
        floats = self.layout.floats
        lines = [MACROS]
        for tabulars in floats:
            is_first = tabulars is floats[0]
            caption = self._caption() if is_first else self._continuation()
            lines += self._opening(caption)
            for tabular in tabulars:
                latex = self._tabular(tabular)
                lines.append(rf"\sfpfit{{{latex}}}")
            if tabulars is floats[-1]:
                lines.append(self._footnote())
            lines.append(r"\sfpend")
        return "\n".join(lines) + "\n"

    def _text(self, text: str) -> str:
        return latex_name(text, self.table.formulas)

    def _opening(self, caption: str) -> list[str]:
        """Open a float unless one is open already, and let \\sfpend close what was opened."""
        name = "table*" if self.layout.is_wide else "table"
        places = "tp" if self.layout.is_wide else "htbp"
        return [
            rf"\par\ifinner\def\sfpend{{}}\else\def\sfpend{{\end{{{name}}}}}%",
            rf"\begin{{{name}}}[{places}]{caption}\smallskip\fi",
        ]

    def _caption(self) -> str:
        title = self._text(self.title)
        facts = self._text(self.facts)
        caption = rf"\caption[{{{title}}}]{{{title} {facts}}}"
        label = rf"\label{{{self.label}}}"
        return caption + label

    def _continuation(self) -> str:
        return rf"{{\centering\footnotesize Table~\ref{{{self.label}}}, continued.\par}}"

    def _footnote(self) -> str:
        """Return the notes. In a float of the user's, whose caption lacks them, the facts too."""
        facts = self._text(self.facts)
        notes = self._text(self.notes)
        return rf"{{\footnotesize\raggedright\ifx\sfpend\empty {facts} \fi {notes}\par}}"

    def _tabular(self, tabular: Tabular) -> str:
        columns = tabular.columns
        headings = [self._heading(column) for column in columns]
        alignments = "".join(map(_alignment, columns))
        cells = pd.DataFrame(self._rows(tabular))
        styler = cells.style.hide(axis="index")
        styler.format_index(lambda position: headings[position], axis="columns")
        column_format = f"@{{}}{alignments}@{{}}"  # with no space at either edge
        latex = styler.to_latex(hrules=True, column_format=column_format)
        return str(latex).strip()

    def _rows(self, tabular: Tabular) -> list[list[str]]:
        """Return the cells of each row, with a row for each experiment's title among them."""
        columns = tabular.columns
        rows: list[list[str]] = []
        for row in tabular.rows:
            if self.layout.starts_section(row, tabular.rows[0]):
                space = r"\addlinespace " if rows else ""
                blanks = [""] * (len(columns) - 1)
                title = self._section_title(row, columns)
                rows.append([space + title, *blanks])
            cells = [self._cell(column, row) for column in columns]
            if rows and layout.has_tall_rows(columns):
                cells[0] = rf"\addlinespace[2pt] {cells[0]}"
            rows.append(cells)
        return rows

    def _section_title(self, row: int, columns: list[Column]) -> str:
        """Return an experiment's title, which runs over the empty cells beside it."""
        title = self._text(self.layout.titles[row])
        ems = 0.45 * layout.width_of(columns)
        box = _paragraph(rf"\itshape {title}", f"{ems:.1f}em")
        return rf"\rlap{{{box}}}"

    def _heading(self, column: Column) -> str:
        """Return a column's heading, on several lines unless it is short or holds a formula."""
        has_formula = any(formula in column.heading for formula in self.table.formulas)
        lines = [column.heading] if has_formula else column.heading_lines
        latex = r"\\".join(map(self._text, lines))
        if len(lines) == 1:
            return latex
        return rf"\begin{{tabular}}[b]{{@{{}}{_alignment(column)}@{{}}}}{latex}\end{{tabular}}"

    def _cell(self, column: Column, row: int) -> str:
        if column.is_numeric:
            return self._estimate(column, row)
        text = self._text(column.cells[row])
        if not column.wrap_at:
            return text
        share = column.wrap_at / layout.PAGE_CHARACTERS
        return _paragraph(text, rf"{share:.3f}\linewidth")

    def _estimate(self, column: Column, row: int) -> str:
        """Return a mean, with its spread in smaller type. No text of a user's is in such a cell."""
        latex = re.sub("[+-]", r"$\g<0>$", column.cells[row])
        latex = latex.replace("±", r"$\pm$")
        mean, _, spread = latex.partition(" ")
        if (row, column.heading) in self.table.best:
            mean = rf"\textbf{{{mean}}}"
        if not spread:
            return mean
        if column.is_stacked:
            command = r"\sfpbelow"
        elif self.layout.may_grow:
            command = r"\sfpcell"
        else:
            command = r"\sfpbeside"
        return f"{command}{{{mean}}}{{{spread}}}"


def _alignment(column: Column) -> str:
    return "r" if column.is_numeric else "l"


def _paragraph(latex: str, width: str) -> str:
    return rf"\parbox[t]{{{width}}}{{\raggedright {latex}\strut}}"
