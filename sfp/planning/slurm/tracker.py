"""Take each job from its submission to a verdict, one look at the queue at a time."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from sfp.core.errors import listing
from sfp.planning.slurm import commands, failures
from sfp.planning.slurm.commands import QueuedJob, Refusal, Refused
from sfp.planning.slurm.tickets import Ticket, Work
from sfp.specs.site import Cluster

# Why a job can be pending that no wait will cure.
NEVER_STARTS = (
    "AccountNotAllowed BadConstraints InvalidAccount InvalidQOS PartitionConfig PartitionNodeLimit "
    "PartitionTimeLimit QOSNotAllowed"
).split()
PATIENCE_SECONDS = 1800  # with a controller that does not answer, or refuses without a reason
SIGHTINGS = 3  # of a state that can pass by itself, before it is believed
MOST_PREEMPTIONS = 100  # of one job
PROGRESS_FILES = ("checkpoint.bin", "provenance.json")


class Action(Enum):
    """What Snakemake is to do about a job. A retry asks for more memory and time."""

    WAIT = auto()
    DONE = auto()
    RETRY = auto()
    GIVE_UP = auto()


@dataclass(frozen=True)
class Verdict:
    """An action, with its reason and the job's log where it has them."""

    action: Action
    why: str = ""
    log: Path | None = None


WAIT = Verdict(Action.WAIT)


@dataclass(eq=False)
class Request:
    """One attempt at some work, however often that takes submitting."""

    work: Work
    command: str
    options: list[str]  # for sbatch, but for the name, the comment and the log
    comment: str
    lane: str  # requests in one lane count against the same limit of the queue
    minutes: int
    ticket: Ticket | None = None
    preemptions: int = 0


class Tracker:
    """Submits or adopts the jobs of one launch, and follows them. `say` prints a notice."""

    def __init__(
        self, results: Path, cluster: Cluster, logs: Path, say: Callable[[str], None]
    ) -> None:
        self.results = results
        self.cluster = cluster
        self.logs = logs
        self.say = say
        self.earlier = Ticket.all_in(results)  # of other launches
        self.queue: list[QueuedJob] = []
        self.full_lanes: set[str] = set()
        self.said: set[str] = set()
        self.sightings = Counter[tuple[str, str]]()
        self.last_answer = time.monotonic()
        self.last_sign_of_room = time.monotonic()
        self.is_answering = True

    def look(self) -> None:
        """Read the queue, which the calls to `advance` that follow go by."""
        queue = commands.squeue(self.cluster)
        self.is_answering = queue is not None
        self.full_lanes.clear()
        if queue is None:
            self._say_once("Slurm's controller does not answer. Waiting for it.")
        else:
            self.queue = queue
            self.last_answer = time.monotonic()

    def advance(self, request: Request) -> Verdict:
        """Take a request one step further."""
        if not self.is_answering:
            return self._wait_for_controller()
        request.ticket = request.ticket or self._adopt(request.work)
        if request.ticket is None:
            return self._submit(request)
        verdict = self._judge(request, request.ticket)
        if verdict.action is not Action.WAIT:
            self._withdraw(request)
        return verdict

    def cancel(self, requests: Sequence[Request]) -> None:
        """Cancel the jobs of these requests, and no others."""
        self.look()
        for request in requests:
            job = request.ticket.find(self.queue) if request.ticket else None
            if job and job.is_alive:
                job.cancel()
            self._withdraw(request)

    def _wait_for_controller(self) -> Verdict:
        if time.monotonic() - self.last_answer < PATIENCE_SECONDS:
            return WAIT
        why = f"squeue was silent for {PATIENCE_SECONDS // 60} minutes. Launch again later."
        return Verdict(Action.GIVE_UP, why)

    # Before a job is in the queue

    def _adopt(self, work: Work) -> Ticket | None:
        """Take over an earlier launch's job for the same work, and cancel one that is outdated.

        That launch has ended, since Snakemake's lock keeps two from making one output.
        """
        for ticket in [each for each in self.earlier if each.work.outputs == work.outputs]:
            job = ticket.find(self.queue)
            is_alive = job is not None and job.is_alive
            has_succeeded = ticket.is_done and all(Path(path).exists() for path in work.outputs)
            if ticket.work.fingerprint == work.fingerprint and (is_alive or has_succeeded):
                self.earlier.remove(ticket)
                self._say_once("Jobs of an earlier launch are adopted, and not submitted again.")
                return ticket
            if job and is_alive:
                job.cancel()
            else:
                self.earlier.remove(ticket)
                ticket.withdraw()
        return None

    def _is_taken(self, work: Work) -> bool:
        """Return whether another launch's job is busy with any of this work.

        A job beside it would only wait for the run's lock, and hold a GPU meanwhile.
        """
        wanted = {*work.outputs, *work.runs}
        for ticket in self.earlier:
            if wanted.isdisjoint([*ticket.work.outputs, *ticket.work.runs]):
                continue
            job = ticket.find(self.queue)
            if job and job.is_alive:
                self._say_once("Some jobs wait until those of an earlier launch have ended.")
                return True
        return False

    def _submit(self, request: Request) -> Verdict:
        if request.lane in self.full_lanes or self._is_taken(request.work):
            return WAIT
        self.logs.mkdir(parents=True, exist_ok=True)
        ticket = request.ticket = Ticket.issue(self.results, request.work, self.logs)
        own_options = [
            f"--job-name={request.work.name}",
            f"--comment={request.comment} {ticket.token}",
            f"--output={str(ticket.log).replace('%', '%%')}",
            "--open-mode=append",
        ]
        script = ticket.script(request.command)
        try:
            ticket.job_id = commands.sbatch([*own_options, *request.options, f"--wrap={script}"])
        except Refused as refused:
            return self._after_refusal(request, refused)
        ticket.save()
        self.last_sign_of_room = time.monotonic()
        return WAIT

    def _after_refusal(self, request: Request, refused: Refused) -> Verdict:
        if refused.kind is Refusal.NO_ANSWER:  # the ticket stays, since Slurm may have the job
            self.full_lanes.add(request.lane)
            self._say_once("Slurm's controller does not answer. Waiting for it.")
            return WAIT
        self._withdraw(request)
        # While our own jobs come and go, a refusal without a reason is taken for a full queue.
        is_patient = time.monotonic() - self.last_sign_of_room < PATIENCE_SECONDS
        if refused.kind is Refusal.QUEUE_FULL or (refused.kind is Refusal.POLICY and is_patient):
            self.full_lanes.add(request.lane)
            self._say_once("The queue is full. Jobs are submitted as there is room.", str(refused))
            return WAIT
        why = f"Slurm refuses it ({refused}). Correct `cluster`, or the rule's resources."
        return Verdict(Action.GIVE_UP, why)

    # Once it is there

    def _judge(self, request: Request, ticket: Ticket) -> Verdict:
        job = ticket.find(self.queue)
        if job is None:
            return self._judge_absent(request, ticket)
        self.last_sign_of_room = time.monotonic()
        if job.state == "COMPLETED":
            return Verdict(Action.DONE, log=ticket.log)
        if job.state == "FAILED":
            return _judge_output(ticket)
        if job.state == "TIMEOUT" and self._needs_another_turn(request, ticket):
            return self._submit_again(request, "reached the time limit")
        if job.is_alive or job.state in ("NODE_FAIL", "PREEMPTED"):
            return self._judge_unsettled(request, ticket, job)
        return _verdict(Action.RETRY, ticket, f"ended as {job.state}.")

    def _judge_absent(self, request: Request, ticket: Ticket) -> Verdict:
        """Judge a job that squeue has forgotten, or that Slurm never took."""
        if ticket.is_done:
            return Verdict(Action.DONE, log=ticket.log)
        if not self._is_lasting(ticket, "absent"):
            return WAIT
        if ticket.job_id is None:
            self._withdraw(request)
            return WAIT
        if failures.has_failed(failures.read_output(ticket.log)):
            return _judge_output(ticket)
        return _verdict(Action.RETRY, ticket, "left the queue unfinished.")

    def _judge_unsettled(self, request: Request, ticket: Ticket, job: QueuedJob) -> Verdict:
        """Judge a job that is alive, or that Slurm may be about to requeue."""
        exceeds_a_limit = job.reason in NEVER_STARTS or "PerJob" in job.reason
        is_barred = job.state == "PENDING" and exceeds_a_limit
        is_held = job.state == "REQUEUE_HOLD" or "requeued held" in job.reason.replace("_", " ")
        is_stuck = is_barred or is_held or not job.is_alive
        if not is_stuck:
            self.sightings.pop((ticket.token, "stuck"), None)
            return WAIT
        if not self._is_lasting(ticket, "stuck"):
            return WAIT

        job.cancel()
        if is_barred:
            why = f"is cancelled: Slurm will never start it ({job.reason}). Correct `cluster`."
            return _verdict(Action.GIVE_UP, ticket, why)
        if job.state == "PREEMPTED" and request.preemptions < MOST_PREEMPTIONS:
            request.preemptions += 1
            return self._submit_again(request, "was pre-empted")
        return _verdict(Action.RETRY, ticket, f"ended as {job.state}.")

    def _needs_another_turn(self, request: Request, ticket: Ticket) -> bool:
        """Return whether a job had all the time that the site gives, and got further in it."""
        folders = [self.results / "runs" / name for name in request.work.runs]
        written = [folder / name for folder in folders for name in PROGRESS_FILES]
        return request.minutes >= self.cluster.max_minutes and ticket.started_before_any(written)

    def _submit_again(self, request: Request, event: str) -> Verdict:
        """Have the same request submitted at the next look, which uses up no retry."""
        self.say(f"{request.work.name} {event}. It is submitted again, and will resume.")
        self._withdraw(request)
        return WAIT

    def _is_lasting(self, ticket: Ticket, condition: str) -> bool:
        self.sightings[ticket.token, condition] += 1
        return self.sightings[ticket.token, condition] >= SIGHTINGS

    def _withdraw(self, request: Request) -> None:
        if request.ticket:
            request.ticket.withdraw()
        request.ticket = None

    def _say_once(self, notice: str, detail: str = "") -> None:
        if notice not in self.said:
            self.said.add(notice)
            self.say(f"{notice} ({detail})" if detail else notice)


def _judge_output(ticket: Ticket) -> Verdict:
    """Judge a job that ended with an error of its own."""
    output = failures.read_output(ticket.log)
    last_words = listing(failures.last_words(output))
    if failures.is_curable(output):
        why = f"failed, perhaps for want of memory or through its node.{last_words}"
        return _verdict(Action.RETRY, ticket, why)
    return _verdict(Action.GIVE_UP, ticket, f"failed, as it would on a retry:{last_words}")


def _verdict(action: Action, ticket: Ticket, what_happened: str) -> Verdict:
    return Verdict(action, f"Slurm job {ticket.job_id} {what_happened}", ticket.log)
