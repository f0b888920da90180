"""One line of progress for everything that a launch trains."""

import sys
import threading
from pathlib import Path

from sfp.core.files import stamp


class Progress:
    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, work: dict[Path, float]) -> None:
        """`work` has the file that each run writes last, and the run's estimated cost."""
        if work:
            self._thread = threading.Thread(target=self._show, args=(work,), daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread:
            self._thread.join()

    def _show(self, work: dict[Path, float]) -> None:
        from tqdm import tqdm

        left = {path: stamp(path) for path in work}  # a stale run has an earlier one
        # The clock starts with the first run, or building the data would count as its pace.
        specs = {spec: stamp(spec) for spec in (path.with_name("spec.json") for path in work)}
        while all(stamp(spec) == before for spec, before in specs.items()):
            if self._stopped.wait(1 + len(specs) / 1000):
                return
        line = "{desc} |{bar:20}| {elapsed}, about {remaining} left"
        # A log cannot redraw a line, so it gets few of them.
        interval = 1 if sys.stderr.isatty() else 30
        options = {"bar_format": line, "mininterval": interval, "smoothing": 0, "miniters": 0}
        with tqdm(
            total=sum(work.values()) * (1 + 1e-9), desc=f"0 of {len(work)} runs", **options
        ) as bar:
            stopped = False
            while left and not stopped:
                stopped = self._stopped.wait(1 + len(left) / 1000)
                done = [path for path in left if stamp(path) not in (None, left[path])]
                left = {path: left[path] for path in left.keys() - done}
                bar.set_description_str(
                    f"{len(work) - len(left)} of {len(work)} runs", refresh=False
                )
                if done or sys.stderr.isatty():
                    bar.update(sum(work[path] for path in done))
