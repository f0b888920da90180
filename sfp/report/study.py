"""The jobs that write a study's outputs. Each takes the plan, and then its rule's names."""

from dataclasses import replace

from sfp.core.errors import UserError, listing
from sfp.core.files import new_folder
from sfp.planning.plan import Plan
from sfp.report import reference
from sfp.report.collect import collect_experiment
from sfp.report.output import StudyOutput, live_output
from sfp.report.page import write_page
from sfp.specs.figure import title_of


def write_figure(plan: Plan, study: str, name: str) -> None:
    """Write one figure: its pictures, its numbers, its caption and its LaTeX snippet."""
    live_output(plan, study).write_figure(name)


def write_table(plan: Plan, study: str, name: str) -> None:
    """Write one table."""
    live_output(plan, study).write_table(name)


def write_summary(plan: Plan, study: str) -> None:
    """Write the study's summary and its list of runs."""
    live_output(plan, study).write_summary()


def write_report(plan: Plan, study: str) -> None:
    """Write report.html, from figures that are already drawn."""
    write_page(live_output(plan, study))


def draw_partial(plan: Plan, study: str) -> None:
    """Draw what has finished into a folder of its own, so that it never passes for the whole."""
    out = plan.results / study / "partial"
    with new_folder(out) as scratch:
        output = replace(live_output(plan, study), out=scratch, source=scratch)
        for name in output.study.experiments:
            if name not in output.left_out:
                folder = scratch / "experiments" / name
                collect_experiment(plan, study, name, out=folder)
        _write_all_but_the_page(output)
        write_page(output)
    summary = (out / "summary.txt").read_text(encoding="utf-8")
    print(summary)
    print(f"Report: {out / 'report.html'}")


def save_reference(plan: Plan, study: str) -> None:
    """Copy the study's collected numbers to results/reference, beside any that are there."""
    reference.save(plan, study)


def redraw(plan: Plan, study: str | None = None) -> None:
    """Draw one stored study, or every one, as it is defined today, into results/redrawn."""
    stored = reference.stored_studies(plan)
    if study and study not in stored:
        raise UserError(f"{study} has no stored results. Save them: snakemake {study}.reference")
    if not stored:
        folder = plan.results / "reference"
        raise UserError(f"{folder} holds no study. Save one: snakemake STUDY.reference")

    problems = []
    wanted = [study] if study else stored
    for name in wanted:
        try:
            _redraw_study(plan, name)
        except UserError as error:  # which must not stop the other studies
            problems.append(f"{name}: {error}")
    if problems:
        raise UserError(f"could not redraw:{listing(problems)}")


def _redraw_study(plan: Plan, study: str) -> None:
    out = plan.results / "redrawn" / study
    with new_folder(out) as scratch:
        output = reference.stored_output(plan, study, scratch)
        gaps = output.differences() + _write_all_but_the_page(output)
        write_page(output, gaps)
    print(f"Report: {out / 'report.html'}")
    if gaps:
        listed = listing(gaps, most=len(gaps))
        print(f"What the stored results of {study} could not give:{listed}")


def _write_all_but_the_page(output: StudyOutput) -> list[str]:
    """Write the summary, the figures and the tables, and list what the figures lack."""
    output.write_summary()
    gaps = []
    for name in output.study.figures:
        marked = output.write_figure(name)
        if marked:
            lacking = ", ".join(marked)
            gaps.append(f"{title_of(name)} lacks {lacking}")
    for name in output.study.tables:
        output.write_table(name)
    return gaps
