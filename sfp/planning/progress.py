"""The progress bar of a launch. It watches the runs' folders, so it works for any executor."""

import sys
import threading

from sfp.core.files import stamp
from sfp.planning.training_jobs import PendingRun

BAR = "{desc} |{bar:20}| {elapsed}, about {remaining} left"
LOG_INTERVAL_SECONDS = 30  # a log cannot redraw a line, so it gets few of them
FIRST_FILE = "spec.json"  # that a run writes
LAST_FILE = "provenance.json"


class Progress:
    """Shows how many runs have finished, from a thread of its own."""

    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, runs: list[PendingRun]) -> None:
        """Start to watch these runs."""
        self._thread = threading.Thread(target=self._show, args=(runs,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Show the final count, and stop. A launch may fail before it has started the bar."""
        self._stopped.set()
        if self._thread:
            self._thread.join()

    def _show(self, runs: list[PendingRun]) -> None:
        """Draw the bar until every run has finished, or the launch has ended."""
        from tqdm import tqdm

        # A stale run has these files already, so only a change in them counts.
        waiting = {run: _stamps(run, LAST_FILE) for run in runs}
        # The clock starts with the first run, or building the data would count as its pace.
        if not self._wait_for_a_start(runs):
            return
        is_terminal = sys.stderr.isatty()
        bar = tqdm(
            desc=f"0 of {len(runs)} runs",
            total=sum(run.seconds for run in runs) * (1 + 1e-9),  # rounding must not pass it
            bar_format=BAR,
            mininterval=1 if is_terminal else LOG_INTERVAL_SECONDS,
            miniters=0,
            smoothing=0,
        )
        with bar:
            is_stopped = False
            while waiting and not is_stopped:
                is_stopped = self._pause(len(waiting))
                finished = _changed(waiting, LAST_FILE)
                for run in finished:
                    del waiting[run]
                done = len(runs) - len(waiting)
                bar.desc = f"{done} of {len(runs)} runs"
                if finished or is_terminal:
                    bar.update(sum(run.seconds for run in finished))

    def _wait_for_a_start(self, runs: list[PendingRun]) -> bool:
        """Wait until a run has started. Return False if the launch ends first."""
        before = {run: _stamps(run, FIRST_FILE) for run in runs}
        while not _changed(before, FIRST_FILE):
            if self._pause(len(runs)):
                return False
        return True

    def _pause(self, runs: int) -> bool:
        """Wait, for longer the more runs there are to look at. Return whether to stop."""
        return self._stopped.wait(1 + runs / 1000)


def _changed(earlier_stamps: dict[PendingRun, set[str]], name: str) -> list[PendingRun]:
    """List the runs that have written the file with this name since it had these stamps."""
    changed = []
    for run, earlier in earlier_stamps.items():
        if _stamps(run, name) - earlier:
            changed.append(run)
    return changed


def _stamps(run: PendingRun, name: str) -> set[str]:
    """Return the stamps of this file, in those of a run's possible folders that have it."""
    stamps = (stamp(folder / name) for folder in run.folders)
    return set(filter(None, stamps))
