"""Train several runs in one job, so that they share its start-up. A failure stops no other."""

import multiprocessing
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from graphlib import TopologicalSorter
from multiprocessing.connection import wait
from typing import Any

from sfp.core.errors import PermanentError, UserError, describe, listing
from sfp.specs.run import RunSpec

Train = Callable[[RunSpec], None]


class Worker:
    """A forked process that trains the runs whose names it is sent."""

    def __init__(self, runs: dict[str, RunSpec], train: Train) -> None:
        self.line, theirs = multiprocessing.Pipe()

        def work() -> None:
            self.line.close()  # so that the worker notices if its parent dies
            with suppress(EOFError, ConnectionError):
                while name := theirs.recv():
                    theirs.send(_attempt(train, runs[name]))

        self.process = multiprocessing.get_context("fork").Process(target=work)
        self.process.start()
        theirs.close()

    def problem(self) -> UserError | None:
        try:
            problem: UserError | None = self.line.recv()
        except (EOFError, ConnectionError):
            return UserError("its process was killed, perhaps for want of memory")
        return problem

    def stop(self) -> None:
        with suppress(ConnectionError):
            self.line.send(None)
        self.process.join()


def train_together(runs: Sequence[RunSpec], train: Train, workers: int, reuse: bool = True) -> None:
    """Each run starts once its parents have finished.

    A worker is not used again after a failure, which can leave CUDA broken, nor after a user's
    code, which can change anything in its process.
    """
    by_name = {run.name: run for run in runs}
    order = TopologicalSorter(
        {run.name: [p.name for p in run.parents.values() if p.name in by_name] for run in runs}
    )
    order.prepare()
    # Runs that others wait for go first, so that no worker idles at the end.
    awaited = Counter(stage.name for run in runs for stage in run.lineage())
    ready: list[str] = []
    idle: list[Worker] = []
    busy: dict[Any, tuple[Worker, str]] = {}
    failures: dict[str, UserError] = {}
    while (ready := sorted([*ready, *order.get_ready()], key=lambda name: -awaited[name])) or busy:
        while ready and len(busy) < workers:
            worker = idle.pop() if idle else Worker(by_name, train)
            busy[worker.line] = worker, ready[0]
            worker.line.send(ready.pop(0))
        for answered in wait(list(busy)):
            worker, name = busy.pop(answered)
            if problem := worker.problem():
                failures[name] = problem
            else:
                order.done(name)
            if reuse and not problem and not by_name[name].has_plugin:
                idle.append(worker)
            else:
                worker.stop()
    for worker in idle:
        worker.stop()
    if failures:
        is_permanent = all(isinstance(each, PermanentError) for each in failures.values())
        reasons = listing([f"{name}: {problem}" for name, problem in failures.items()])
        kind = PermanentError if is_permanent else UserError
        raise kind(f"{len(failures)} of {len(runs)} runs failed:{reasons}")


def _attempt(train: Train, run: RunSpec) -> UserError | None:
    try:
        train(run)
    except UserError as error:
        return error
    except Exception as error:
        if not isinstance(error, OSError):
            traceback.print_exc()
        return UserError(describe(error))
    return None
