"""Train several runs in one job, so that they share its start-up. A failure stops no other."""

import multiprocessing
import signal
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from graphlib import TopologicalSorter
from multiprocessing.connection import Connection, wait

from sfp.core.errors import MAY_PASS, UserError, describe, listing
from sfp.specs.run import RunSpec

Train = Callable[[RunSpec], None]
CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE)  # the signals that a bug brings on itself


def train_together(runs: Sequence[RunSpec], train: Train, workers: int, reuse: bool = True) -> None:
    """Train the runs in up to `workers` processes, each run once its parents have finished.

    A worker is not used again after a failure, which can leave CUDA broken, nor after a user's
    code, which can change anything in its process. Without `reuse`, each run gets a new one.
    """
    by_name = {run.name: run for run in runs}
    order = _parents_first(by_name)
    # Runs that others wait for go first, so that no worker idles at the end.
    awaited: Counter[str] = Counter()
    for run in runs:
        awaited.update(stage.name for stage in run.lineage())
    ready = list(order.get_ready())
    idle: list[Worker] = []
    busy: list[Worker] = []
    failures = []

    while ready or busy:
        ready.sort(key=lambda name: awaited[name], reverse=True)
        while ready and len(busy) < workers:
            worker = idle.pop() if idle else Worker(by_name, train)
            worker.begin(ready.pop(0))
            busy.append(worker)
        for worker in _wait_for_any(busy):
            busy.remove(worker)
            problem = worker.problem()
            if problem:
                failures.append(f"{worker.run_name}: {problem}")
            else:
                order.done(worker.run_name)
            ran_users_code = by_name[worker.run_name].has_plugin
            if reuse and not problem and not ran_users_code:
                idle.append(worker)
            else:
                worker.stop()
        ready += order.get_ready()

    for worker in idle:
        worker.stop()
    if failures:
        summary = f"{len(failures)} of {len(runs)} runs failed"
        raise UserError(f"{summary}:{listing(failures)}")


def _parents_first(runs: dict[str, RunSpec]) -> TopologicalSorter[str]:
    """Order the runs by their parents. Those of other jobs have finished already."""
    order = TopologicalSorter[str]()
    for name, run in runs.items():
        parents = [parent.name for parent in run.parents.values()]
        in_this_job = [parent for parent in parents if parent in runs]
        order.add(name, *in_this_job)
    order.prepare()
    return order


def _wait_for_any(workers: list["Worker"]) -> list["Worker"]:
    """Return the workers whose runs have ended, once there is one."""
    answered = wait([worker.line for worker in workers])
    return [worker for worker in workers if worker.line in answered]


class Worker:
    """A forked process that trains the runs whose names it is sent."""

    def __init__(self, runs: dict[str, RunSpec], train: Train) -> None:
        self.runs = runs
        self.train = train
        self.run_name = ""
        self.line, its_end = multiprocessing.Pipe()
        fork = multiprocessing.get_context("fork")
        self.process = fork.Process(target=self._serve, args=[its_end])
        self.process.start()
        its_end.close()

    def begin(self, run_name: str) -> None:
        """Start it on a run, without waiting."""
        self.run_name = run_name
        self.line.send(run_name)

    def problem(self) -> str | None:
        """Wait for its run to end, and say what went wrong, if anything."""
        try:
            problem: str | None = self.line.recv()
        except (EOFError, ConnectionError):
            return self._cause_of_death()
        return problem

    def stop(self) -> None:
        """Tell the process to end, and wait until it has."""
        with suppress(ConnectionError):
            self.line.send(None)
        self.process.join()

    def _cause_of_death(self) -> str:
        self.process.join()
        status = self.process.exitcode or 0
        if status >= 0:
            return f"its process exited with status {status} before the run had finished"
        if -status in CRASHES:
            return f"its process crashed ({signal.strsignal(-status)})"
        return f"its process was killed, perhaps for want of memory. {MAY_PASS}"

    def _serve(self, line: Connection) -> None:
        """In the forked process, answer each name with that run's problem, or None."""
        self.line.close()  # so that it notices if its parent dies
        with suppress(EOFError, ConnectionError):
            for name in iter(line.recv, None):
                problem = self._attempt(self.runs[name])
                line.send(problem)

    def _attempt(self, run: RunSpec) -> str | None:
        try:
            self.train(run)
        except (UserError, OSError) as error:
            return describe(error)
        except Exception as error:
            traceback.print_exc()
            # Other runs may print much more before the job ends, so the place is repeated here.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{frame.filename}, line {frame.lineno}"
            return f"{describe(error)} (at {place})"
        return None
