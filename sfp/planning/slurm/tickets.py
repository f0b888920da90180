"""The record of a submitted job, by which a later launch finds it again.

A ticket is a folder in results/jobs/slurm/. It is written before sbatch is called, so no job is
unaccounted for, whenever its launch is killed. The job adds `started`, which holds its number, and
`done` if it succeeds: those tell what happened when sbatch or squeue cannot.
"""

import secrets
import shlex
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from sfp.core.files import record_in, write_json
from sfp.planning.slurm import commands
from sfp.planning.slurm.commands import QueuedJob
from sfp.specs.site import Cluster

FORMAT = 1
FOLDER = Path("jobs/slurm")


@dataclass(frozen=True)
class Work:
    """What a job makes, and from what."""

    name: str  # as squeue shows it
    outputs: list[str]
    runs: list[str]  # the names of those that it trains
    fingerprint: str  # of its rule, parameters and inputs


@dataclass
class Ticket:
    """One submission of some work. `job_id` is None until Slurm is known to have taken it."""

    folder: Path
    work: Work
    log: Path
    job_id: str | None = None

    @classmethod
    def issue(cls, results: Path, work: Work, logs: Path) -> Self:
        """Write the ticket of a job that is about to be submitted."""
        token = secrets.token_hex(6)
        log = logs / f"{work.name}-{token}.log"
        ticket = cls(results / FOLDER / token, work, log)
        ticket.save()
        return ticket

    @classmethod
    def all_in(cls, results: Path) -> list[Self]:
        """Read the tickets of every job whose end no launch has seen."""
        tickets = []
        for path in sorted((results / FOLDER).glob("*/ticket.json")):
            stored = record_in(path, FORMAT)
            if stored:
                work = Work(**stored["work"])
                tickets.append(cls(path.parent, work, Path(stored["log"]), stored["job_id"]))
        return tickets

    @property
    def token(self) -> str:
        """The word in the job's comment that no other job has."""
        return self.folder.name

    @property
    def is_done(self) -> bool:
        return (self.folder / "done").exists()

    def save(self) -> None:
        facts = {"work": asdict(self.work), "log": str(self.log), "job_id": self.job_id}
        write_json(self.folder / "ticket.json", {"format": FORMAT, **facts})

    def withdraw(self) -> None:
        """Delete the ticket. Should its job still start, it ends at once."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def script(self, command: str) -> str:
        """Wrap the job's command in what it must do with its ticket."""
        folder = shlex.quote(str(self.folder.absolute()))
        log = shlex.quote(str(self.log))
        return (
            f'exec >>{log} 2>&1; echo "$SLURM_JOB_ID" >{folder}/started && '
            f"{command} && touch {folder}/done"
        )

    def find(self, queue: Sequence[QueuedJob]) -> QueuedJob | None:
        """Return its job's line in the queue, and learn the job's number if it was not known."""
        if self.job_id is None:
            self.job_id = self._started_by()
        for job in queue:
            # A site may replace the comment. A number alone could be another cluster's, or reused.
            has_our_number = job.id == self.job_id and job.name in (self.work.name, "")
            if has_our_number or self.token in job.comment:
                self.job_id = job.id
                return job
        return None

    def _started_by(self) -> str | None:
        path = self.folder / "started"
        if not path.exists():
            return None
        return path.read_text(encoding="utf-8").strip() or None

    def started_before_any(self, paths: Iterable[Path]) -> bool:
        """Return whether any of these files was written after the job started."""
        started = self.folder / "started"
        if not started.exists():
            return False
        since = started.stat().st_mtime
        return any(path.exists() and path.stat().st_mtime > since for path in paths)


def work_in_the_queue(results: Path, cluster: Cluster) -> list[Work]:
    """List what the project's live jobs make. Without tickets, Slurm is not asked."""
    tickets = Ticket.all_in(results)
    if not tickets:
        return []
    queue = commands.squeue(cluster) or []
    alive = [job for job in queue if job.is_alive]
    return [ticket.work for ticket in tickets if ticket.find(alive)]
