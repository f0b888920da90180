"""What the workflow prints before and after a launch."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sfp.core.errors import UserError, describe, tolerate_any_locale
from sfp.devices.gpus import visible_gpus
from sfp.planning.outlook import laptop_warning, outlook_of, too_large_for_the_gpu
from sfp.planning.plan import Plan
from sfp.planning.targets import Target

PAUSE_SECONDS = 15


@contextmanager
def short_errors() -> Iterator[None]:
    """End with the message alone, where Snakemake would wrap an exception in a traceback.

    It is for the time before the project is locked and any job has started. Ctrl-C then ends the
    process at once too: Snakemake would hold it back until a download had finished.
    """
    snakemakes_handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    except (UserError, OSError) as error:
        sys.stdout.flush()
        print(f"error: {describe(error)}", file=sys.stderr, flush=True)
        os._exit(1)  # Snakemake catches SystemExit too
    finally:
        signal.signal(signal.SIGINT, snakemakes_handler)


def warn(message: str) -> None:
    """Print a warning."""
    print(f"warning: {message}", file=sys.stderr)


def announce(plan: Plan, target: Target, results: Path, on_one_machine: bool) -> None:
    """Say what a target will cost, and what may go wrong."""
    ahead = outlook_of(plan, target, results)
    cost = "\n".join(ahead.lines())
    print(f"{target.name}: {cost}", file=sys.stderr)
    for name in target.experiments:
        for note in plan.notes(target.study, name):
            warn(f"{target.study}.{name}: {note}")
    if not ahead.unfinished:
        return
    if not on_one_machine or visible_gpus():
        for note in too_large_for_the_gpu(plan, target.study, results, target.experiments):
            warn(note)
        return
    warning = laptop_warning(target, ahead)
    if warning:
        print(f"\nWARNING: {warning}\n", file=sys.stderr)
        if sys.stderr.isatty():
            print(f"Starting in {PAUSE_SECONDS} s; press Ctrl-C to stop.", file=sys.stderr)
            time.sleep(PAUSE_SECONDS)


def conclude(plan: Plan, target: Target, results: Path) -> None:
    """Print a study's summary, and say where a target's results are."""
    tolerate_any_locale()
    folder = results / target.study
    if target.kind == "study":
        summary = (folder / "summary.txt").read_text(encoding="utf-8")
        print(f"\n{summary}")
        if target.figures:
            print(f"Figures: {folder / 'figures'}/")
        print(f"Report:  {folder / 'report.html'}")
    else:
        for name in target.figures:
            print(f"Figure: {folder / 'figures' / name}.pdf")
        for name in target.tables:
            print(f"Table:  {folder / 'tables' / name}.md")
    sys.stdout.flush()
    if plan.unavailable:
        lacking = ", ".join(sorted(plan.unavailable))
        warn(f"experiments are left out for want of {lacking}. The next launch will try again.")
