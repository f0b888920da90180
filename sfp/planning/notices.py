"""What the workflow prints before and after a study. No torch."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sfp.core.errors import UserError, describe, tolerate_any_locale
from sfp.planning.outlook import Outlook, outlook, too_large_for_the_gpu
from sfp.planning.plan import Plan
from sfp.training.gpus import visible_gpus

PAUSE_SECONDS = 15


@contextmanager
def short_errors() -> Iterator[None]:
    """End with the message alone. Snakemake would wrap an exception in a traceback."""
    try:
        yield
    except (UserError, OSError) as error:
        print(f"error: {describe(error)}", file=sys.stderr, flush=True)
        os._exit(1)  # it catches SystemExit too. No lock is held and no job has started yet.


def laptop_warning(study: str, ahead: Outlook) -> str | None:
    if not ahead.needs_a_cluster or visible_gpus():
        return None
    return (
        f"'{study}' is meant for a GPU cluster (snakemake --profile slurm), and this machine has "
        "no GPU: here it could take months. To try the pipeline, run: snakemake quick --cores 2"
    )


def announce(plan: Plan, studies: Iterable[str], results: Path, locally: bool) -> None:
    for study in studies:
        ahead = outlook(plan, study, results)
        print(f"{study}: {ahead}", file=sys.stderr)
        for name in plan.config.studies[study].experiments:
            for note in plan.unused_settings(study, name):
                print(f"warning: {study}.{name}: {note}", file=sys.stderr)
        if ahead.unfinished and (not locally or visible_gpus()):
            for note in too_large_for_the_gpu(plan, study, results):
                print(f"warning: {note}", file=sys.stderr)
        if locally and (warning := laptop_warning(study, ahead)):
            print(f"\nWARNING: {warning}\n", file=sys.stderr)
            if sys.stderr.isatty():
                print(f"Starting in {PAUSE_SECONDS} s; press Ctrl-C to stop.", file=sys.stderr)
                time.sleep(PAUSE_SECONDS)


def conclude(studies: Iterable[str], results: Path) -> None:
    tolerate_any_locale()
    for folder in (results / study for study in studies):
        print(f"\n{(folder / 'summary.txt').read_text(encoding='utf-8')}")
        if (folder / "figures").exists():
            print(f"Figures: {folder / 'figures'}/")
        print(f"Report:  {folder / 'report.html'}", flush=True)
