"""What the workflow prints before, during and after a study. No torch."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sfp.core.errors import UserError, describe, tolerate_any_locale
from sfp.core.files import stamp
from sfp.devices.gpus import visible_gpus
from sfp.planning.costs import Outlook, outlook, too_large_for_the_gpu
from sfp.planning.plan import Plan
from sfp.planning.training_jobs import Work

PAUSE_SECONDS, LAPTOP_MEGABYTES = 15, 10_000


@contextmanager
def short_errors() -> Iterator[None]:
    """End with the message alone. Snakemake would wrap an exception in a traceback."""
    try:
        yield
    except (UserError, OSError) as error:
        print(f"error: {describe(error)}", file=sys.stderr, flush=True)
        os._exit(1)  # it catches SystemExit too. No lock is held and no job has started yet.


def laptop_warning(study: str, ahead: Outlook) -> str | None:
    if ahead.disk_megabytes <= LAPTOP_MEGABYTES or visible_gpus():
        return None
    return (
        f"'{study}' is meant for a GPU cluster (snakemake --profile slurm), and this machine has "
        "no GPU: here it could take months. To try the pipeline, run: snakemake quick --cores 2"
    )


def announce(plan: Plan, studies: Iterable[str], results: Path, locally: bool) -> None:
    for study in studies:
        ahead = outlook(plan, study, results)
        print(f"{study}: {ahead}", file=sys.stderr)
        for name in plan.study(study).experiments:
            for note in plan.notes(study, name):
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


def _stamps(paths: tuple[Path, ...]) -> set[str]:
    return set(filter(None, map(stamp, paths)))


class Progress:
    def start(self, work: Work) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._show, args=(work,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        if hasattr(self, "_thread"):  # a launch can fail before it starts
            self._stopped.set()
            self._thread.join()

    def _show(self, work: Work) -> None:
        from tqdm import tqdm

        left = {paths: _stamps(paths) for paths in work}  # a stale run has an earlier one
        # The clock starts with the first run, or building the data would count as its pace.
        specs = {spec: stamp(spec) for spec in (paths[0].with_name("spec.json") for paths in work)}
        while all(stamp(spec) == before for spec, before in specs.items()):
            if self._stopped.wait(1 + len(specs) / 1000):
                return
        line = "{desc} |{bar:20}| {elapsed}, about {remaining} left"
        # A log cannot redraw a line, so it gets few of them.
        interval = 1 if sys.stderr.isatty() else 30
        options = {"bar_format": line, "mininterval": interval, "smoothing": 0, "miniters": 0}
        total = sum(work.values()) * (1 + 1e-9)  # rounding must not pass it
        with tqdm(total=total, desc=f"0 of {len(work)} runs", **options) as bar:
            stopped = False
            while left and not stopped:
                stopped = self._stopped.wait(1 + len(left) / 1000)
                done = [paths for paths in left if _stamps(paths) - left[paths]]
                left = {path: left[path] for path in left.keys() - done}
                bar.desc = f"{len(work) - len(left)} of {len(work)} runs"
                if done or sys.stderr.isatty():
                    bar.update(sum(work[path] for path in done))
