"""Slurm's own commands, and what their answers mean."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sfp.core.programs import ask
from sfp.specs.site import Cluster

ENDED = frozenset(
    "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED REVOKED "
    "SPECIAL_EXIT TIMEOUT".split()
)
SBATCH_SECONDS = 180  # it has retries of its own, which take two minutes


class Refusal(Enum):
    """Why sbatch gave no job."""

    QUEUE_FULL = auto()
    POLICY = auto()  # Slurm does not say which: the limit on jobs, or one on their size
    NO_ANSWER = auto()  # the job may have been accepted all the same
    INVALID = auto()


# The first that matches decides. Slurm adds its words on policy to the name of any limit.
REFUSALS = {
    r"(Max|Grp)\w*Submit|temporarily un|queue (is )?full": Refusal.QUEUE_FULL,
    r"(QOS|Assoc)(Max|Min|Grp)|Max\w+Per": Refusal.INVALID,
    r"violates accounting/QOS policy": Refusal.POLICY,
    r"timed out|unable to contact|zero bytes|connection (refused|reset)|transport endpoint"
    r"|communication \w+ failure|standby mode|unexpected message": Refusal.NO_ANSWER,
}


class Refused(Exception):
    """sbatch gave no job. The message is what it said."""

    @property
    def kind(self) -> Refusal:
        for pattern, kind in REFUSALS.items():
            if re.search(pattern, str(self), re.IGNORECASE):
                return kind
        return Refusal.INVALID


@dataclass(frozen=True)
class QueuedJob:
    """A line of squeue. `cluster` holds the option that reaches the job's cluster, if any."""

    cluster: tuple[str, ...]
    id: str
    state: str
    reason: str
    name: str = ""
    comment: str = ""

    @property
    def is_alive(self) -> bool:
        return self.state not in ENDED

    def cancel(self) -> None:
        ask("scancel", "--quiet", *self.cluster, self.id)


def sbatch(options: Sequence[str], seconds: float = SBATCH_SECONDS) -> str | None:
    """Submit a job, and return its number if sbatch gives one. Raises `Refused`."""
    try:
        answer = subprocess.run(
            ["sbatch", *options],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise Refused("sbatch timed out") from None
    except OSError as error:
        raise Refused(f"sbatch: {error.strerror}") from None
    if answer.returncode:
        said = (answer.stderr or answer.stdout).replace("sbatch: error:", "")
        raise Refused(" ".join(said.split()))
    # Sites print their own lines around it, and it is followed by any other cluster's name.
    numbers = re.findall(r"^(?:Submitted batch job )?(\d+)(?:;\S+)?$", answer.stdout, re.MULTILINE)
    return numbers[-1] if numbers else None


def squeue(cluster: Cluster) -> list[QueuedJob] | None:
    """List the user's jobs, with those that have just ended. None if Slurm does not answer."""
    query = ["--noheader", "--all", "--states=all", f"--user={os.getuid()}"]
    jobs = []
    for where in cluster.destinations():
        answer = ask("squeue", *query, "--format=%i|%T|%r|%j|%k", *where)
        if answer is None:
            return None
        lines = [line.split("|", 4) for line in answer.splitlines()]
        jobs += [QueuedJob(where, *fields) for fields in lines if len(fields) >= 3]
    return jobs


def leave_allocation() -> None:
    """Forget the job that this process is in, so that the jobs it submits inherit nothing of it."""
    if "SLURM_JOB_ID" not in os.environ:
        return
    for name in list(os.environ):
        if name.startswith("SLURM_") and name != "SLURM_CONF":
            del os.environ[name]
