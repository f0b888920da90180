"""Train several runs in one job, so that they share its start-up. A failure stops no other."""

import multiprocessing
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from graphlib import TopologicalSorter
from multiprocessing.connection import Connection, wait
from typing import Any

from sfp.core.errors import Hopeless, UserError, describe, listing
from sfp.specs.run import RunSpec

Seat = Callable[[], AbstractContextManager[Any]]


def train_together(
    runs: Sequence[RunSpec], train: Callable[[RunSpec], None], workers: int, seat: Seat
) -> None:
    """Each run starts once its parents have finished. A worker holds a `seat` while it trains."""
    by_name = {run.name: run for run in runs}
    order = TopologicalSorter(
        {run.name: [p.name for p in run.parents.values() if p.name in by_name] for run in runs}
    )
    order.prepare()
    # Runs that others wait for go first, so that no worker idles at the end.
    awaited = Counter(stage.name for run in runs for stage in run.lineage())
    ready: list[str] = []
    idle: list[Connection] = []
    busy: dict[Any, str] = {}
    failures: dict[str, UserError] = {}
    while (ready := sorted([*ready, *order.get_ready()], key=lambda name: -awaited[name])) or busy:
        while ready and len(busy) < workers:
            line = idle.pop() if idle else _start_worker(by_name, train, seat)
            busy[line] = ready.pop(0)
            line.send(busy[line])
        for answered in wait(list(busy)):
            name, problem = busy.pop(answered), _answer(answered, idle)
            if problem:
                failures[name] = problem
            else:
                order.done(name)
    for line in idle:
        line.send(None)
    if failures:
        kind = (
            Hopeless if all(isinstance(each, Hopeless) for each in failures.values()) else UserError
        )
        reasons = listing([f"{name}: {problem}" for name, problem in failures.items()])
        raise kind(f"{len(failures)} of {len(runs)} runs failed:{reasons}")


def _answer(line: Any, idle: list[Connection]) -> UserError | None:
    try:
        problem: UserError | None = line.recv()
    except (EOFError, ConnectionError):
        return UserError("its process was killed, perhaps for want of memory")
    idle.append(line)
    return problem


def _start_worker(
    runs: dict[str, RunSpec], train: Callable[[RunSpec], None], seat: Seat
) -> Connection:
    ours, theirs = multiprocessing.Pipe()

    def work() -> None:
        ours.close()  # so that the worker notices if this process dies
        with suppress(EOFError, ConnectionError):
            while name := theirs.recv():
                try:
                    with seat():
                        train(runs[name])
                    theirs.send(None)
                except Exception as error:
                    if not isinstance(error, UserError | OSError):
                        traceback.print_exc()
                    theirs.send(
                        error if isinstance(error, UserError) else UserError(describe(error))
                    )

    multiprocessing.get_context("fork").Process(target=work).start()
    theirs.close()
    return ours
