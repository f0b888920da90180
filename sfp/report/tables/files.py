"""Make a table of any kind, and write a table's or a study's files."""

from pathlib import Path

from sfp.core.files import write_atomic
from sfp.report import notes
from sfp.report.notes import NO_NAMES, Experiments, Names
from sfp.report.tables import summary
from sfp.report.tables.claims import claims_table
from sfp.report.tables.compact import compact_table
from sfp.report.tables.formats import MATHS, to_csv, to_markdown
from sfp.report.tables.latex import to_latex
from sfp.report.tables.rendered import Rendered
from sfp.report.tables.scores import scores_table
from sfp.report.tables.sweep import sweep_table
from sfp.specs.table import Table


def render(
    table: Table,
    results: Experiments,
    names: Names = NO_NAMES,
    scale: str = "",
    rehearsal: bool = False,
) -> Rendered:
    """Make a table.

    Args:
        table: Its settings.
        results: Its experiments, by name.
        names: What methods, classes and groups are shown as.
        scale: The study's scale in words, which a table of claims states.
        rehearsal: Whether the study is a rehearsal, which judges no claim.
    """
    if table.kind == "claims":
        rendered = claims_table(table, results, names, scale, rehearsal)
    elif table.kind == "sweep":
        rendered = sweep_table(table, results, names)
    elif table.kind == "compact":
        rendered = compact_table(table, results, names)
    else:
        rendered = scores_table(table, results, names)

    caveats = notes.caveats(
        results,
        methods=table.methods,
        rehearsal=rehearsal,
        names=names,
        titles=table.experiments,
    )
    rendered.caveats = [f"{caveat}." for caveat in caveats]
    rendered.advice = [f"{advice}." for advice in notes.advice(results)]

    # A name from the data is only a name, whatever it looks like.
    authored = [table.caption, *names.values(), *table.experiments.values()]
    authored += [claim.text for claim in table.claims]
    formulas = set()
    for text in authored:
        formulas.update(MATHS.findall(text))
    rendered.formulas = frozenset(formulas)
    return rendered


def write_table(
    rendered: Rendered,
    stem: Path,
    caption: str,
    label: str,
) -> None:
    """Write STEM.csv, STEM.md and STEM.tex. The LaTeX's label is `tab:LABEL`."""
    sentences = [*rendered.notes, *rendered.advice]
    markdown = to_markdown(rendered.shown, sentences, rendered.best)
    write_atomic(Path(f"{stem}.csv"), to_csv(rendered.numbers))
    write_atomic(Path(f"{stem}.md"), markdown)
    latex = to_latex(rendered, caption, label)
    write_atomic(Path(f"{stem}.tex"), latex)


def write_summary(results: Experiments, folder: Path, rehearsal: bool = False) -> None:
    """Write a study's runs.csv, summary.csv and summary.txt."""
    scores = summary.summary(results)
    runs = summary.all_runs(results)
    write_atomic(folder / "runs.csv", to_csv(runs))
    write_atomic(folder / "summary.csv", to_csv(scores))
    text = summary.summary_text(results, scores, rehearsal)
    write_atomic(folder / "summary.txt", text)
