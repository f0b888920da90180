"""What each answer of Slurm's leads to. tests/workflow/test_slurm.py has the real thing."""

import dataclasses
import os
import subprocess

import pytest

from sfp.core.errors import MAY_PASS
from sfp.planning.slurm import commands, failures, tracker
from sfp.planning.slurm.commands import Refusal, Refused
from sfp.planning.slurm.options import controller_options, sbatch_options
from sfp.planning.slurm.tickets import Work, work_in_the_queue
from sfp.planning.slurm.tracker import Action, Request, Tracker
from sfp.specs.site import Cluster

WAIT, DONE, RETRY, GIVE_UP = Action
POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
FULL = f"QOSMaxSubmitJobPerUserLimit Batch job submission failed: {POLICY}"
TIMED_OUT = "Batch job submission failed: Socket timed out on send/recv operation"
BUG = """Execute 1 jobs...
Traceback (most recent call last):
ValueError: boom
RuleException:
CalledProcessError in file "Snakefile", line 25:
"""


class StandIn:
    """Takes the place of sbatch, squeue and scancel. Its jobs are numbered from 1."""

    def __init__(self, results):
        self.results = results
        self.submitted = []  # each accepted job's options, by name
        self.states = {}
        self.refusal = None
        self.accepts_anyway = False
        self.is_silent = False
        self.sbatch_calls = 0
        self.asked = []
        self.notices = []

    def launch(self, **cluster):
        return Tracker(self.results, Cluster(**cluster), self.results / "logs", self.notices.append)

    def sbatch(self, options):
        self.sbatch_calls += 1
        if not self.refusal or self.accepts_anyway:
            self.submitted.append(dict(option.split("=", 1) for option in options))
            self.states[len(self.submitted)] = "PENDING|Priority"
        if self.refusal:
            raise Refused(self.refusal)
        return str(len(self.submitted))

    def ask(self, *command):
        self.asked.append(command)
        if command[0] == "scancel":
            self.states[int(command[-1])] = "CANCELLED|None"
        return None if self.is_silent else "\n".join(map(self._line, self.states))

    def _line(self, number):
        options = self.submitted[number - 1]
        return f"{number}|{self.states[number]}|{options['--job-name']}|{options['--comment']}"


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    stand_in = StandIn(tmp_path / "my results")
    monkeypatch.setattr(commands, "sbatch", stand_in.sbatch)
    monkeypatch.setattr(commands, "ask", stand_in.ask)
    monkeypatch.chdir(tmp_path)
    return stand_in


def request_for(output="out", runs=("run",), fingerprint="same", lane="gpu"):
    work = Work("s.e:train", [output], list(runs), fingerprint)
    return Request(work, f"touch {output}", ["--time=60"], "rule_train", lane, minutes=60)


def poll(launch, *requests):
    launch.look()
    return [launch.advance(request) for request in requests]


def actions(launch, request, polls):
    return [poll(launch, request)[0].action for _ in range(polls)]


def submitted(slurm, request=None, **cluster):
    """Return a launch, and a request that it has just submitted."""
    launch = slurm.launch(**cluster)
    request = request or request_for()
    poll(launch, request)
    return launch, request


def run_job(slurm, number):
    """Run a job's script, as its node would, and return its exit status."""
    script = slurm.submitted[number - 1]["--wrap"]
    environment = os.environ | {"SLURM_JOB_ID": str(number)}
    return subprocess.run(["sh", "-c", script], env=environment).returncode


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ("RUNNING|None", [WAIT] * 5),
        ("PENDING|Priority", [WAIT] * 5),
        ("PENDING|QOSMaxJobsPerUserLimit", [WAIT] * 5),
        ("COMPLETED|None", [DONE]),
        ("TIMEOUT|TimeLimit", [RETRY]),
        ("OUT_OF_MEMORY|OutOfMemory", [RETRY]),
        ("CANCELLED|None", [RETRY]),
        ("FAILED|JobLaunchFailure", [RETRY]),
        ("NODE_FAIL|NodeDown", [WAIT, WAIT, RETRY]),
        ("PENDING|launch failed requeued held", [WAIT, WAIT, RETRY]),
        ("PENDING|PartitionTimeLimit", [WAIT, WAIT, GIVE_UP]),
        ("PENDING|QOSMaxWallDurationPerJobLimit", [WAIT, WAIT, GIVE_UP]),
    ],
)
def test_every_end_is_noticed_within_three_polls(slurm, state, expected):
    launch, request = submitted(slurm)
    slurm.states[1] = state
    assert actions(launch, request, len(expected)) == expected
    assert len(slurm.submitted) == 1


def test_a_preempted_job_is_submitted_again_with_the_same_request(slurm):
    launch, request = submitted(slurm)
    slurm.states[1] = "PREEMPTED|None"
    assert actions(launch, request, 5) == [WAIT] * 5
    assert [job["--time"] for job in slurm.submitted] == ["60", "60"]


def test_a_job_that_squeue_has_forgotten_is_judged_by_what_it_left(slurm):
    launch = slurm.launch()
    finished, vanished, failed = (request_for(name, runs=[]) for name in "abc")
    poll(launch, finished, vanished, failed)
    assert run_job(slurm, 1) == 0
    failed.ticket.log.write_text(BUG)
    slurm.states.clear()
    assert actions(launch, finished, 1) == [DONE]
    assert actions(launch, vanished, 3) == [WAIT, WAIT, RETRY]
    assert actions(launch, failed, 3) == [WAIT, WAIT, GIVE_UP]


def test_a_silent_controller_is_waited_for_but_not_for_ever(slurm, monkeypatch):
    launch, request = submitted(slurm)
    slurm.is_silent = True
    assert actions(launch, request, 20) == [WAIT] * 20
    assert len(slurm.notices) == 1
    monkeypatch.setattr(tracker, "PATIENCE_SECONDS", 0)
    assert actions(launch, request, 1) == [GIVE_UP]

    slurm.is_silent = False
    submitted(slurm)
    assert len(slurm.submitted) == 1, "the next launch adopts it"


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        (FULL, Refusal.QUEUE_FULL),
        (f"AssocMaxSubmitJobLimit {POLICY}", Refusal.QUEUE_FULL),
        (f"AssocGrpSubmitJobsLimit {POLICY}", Refusal.QUEUE_FULL),
        (f"MaxSubmitJobsPerAccount {POLICY}", Refusal.QUEUE_FULL),
        ("Batch job submission failed: Resource temporarily unavailable", Refusal.QUEUE_FULL),
        ("Slurm temporarily unable to accept job, sleeping and retrying", Refusal.QUEUE_FULL),
        (POLICY, Refusal.POLICY),
        (f"QOSMaxWallDurationPerJobLimit {POLICY}", Refusal.INVALID),
        (f"QOSMinGRES {POLICY}", Refusal.INVALID),
        ("invalid partition specified: nowhere", Refusal.INVALID),
        ("Invalid account or account/partition combination specified", Refusal.INVALID),
        (TIMED_OUT, Refusal.NO_ANSWER),
        ("Unable to contact slurm controller (connect failure)", Refusal.NO_ANSWER),
        ("Zero Bytes were transmitted or received", Refusal.NO_ANSWER),
    ],
)
def test_what_a_refusal_means(said, kind):
    assert Refused(said).kind is kind


def test_a_full_queue_costs_no_retry_is_said_once_and_is_asked_once_a_poll(slurm):
    launch = slurm.launch()
    requests = [request_for(f"out{number}") for number in range(10)]
    slurm.refusal = FULL
    for _ in range(5):
        assert {verdict.action for verdict in poll(launch, *requests)} == {WAIT}
    assert slurm.sbatch_calls == 5
    slurm.refusal = None
    poll(launch, *requests)
    assert len(slurm.submitted) == 10
    assert len(slurm.notices) == 1 and "QOSMaxSubmitJobPerUserLimit" in slurm.notices[0]


def test_a_full_queue_for_gpus_does_not_hold_other_jobs_back(slurm):
    slurm.refusal = FULL
    poll(slurm.launch(), request_for("a"), request_for("b"), request_for("c", lane="cpu"))
    assert slurm.sbatch_calls == 2


def test_a_refusal_that_no_wait_cures_is_final(slurm, monkeypatch):
    slurm.refusal = "invalid partition specified: nowhere"
    (verdict,) = poll(slurm.launch(), request_for())
    assert verdict.action is GIVE_UP and "nowhere" in verdict.why

    slurm.refusal = POLICY
    assert actions(slurm.launch(), request_for(), 3) == [WAIT] * 3
    monkeypatch.setattr(tracker, "PATIENCE_SECONDS", 0)
    assert actions(slurm.launch(), request_for(), 1) == [GIVE_UP]


@pytest.mark.parametrize("keeps_comments", [True, False])
def test_a_submission_that_timed_out_but_was_accepted_is_not_repeated(slurm, keeps_comments):
    slurm.refusal = TIMED_OUT
    slurm.accepts_anyway = True
    launch, request = submitted(slurm)
    if not keeps_comments:
        slurm.submitted[0]["--comment"] = "the site's own"
        run_job(slurm, 1)
    assert actions(launch, request, 10) == [WAIT] * 10
    slurm.states[1] = "COMPLETED|None"
    assert actions(launch, request, 1) == [DONE]
    assert slurm.sbatch_calls == 1


def test_a_submission_that_was_lost_is_repeated_and_a_late_twin_does_nothing(slurm, tmp_path):
    slurm.refusal = TIMED_OUT
    slurm.accepts_anyway = True
    launch, request = submitted(slurm)
    slurm.refusal = None
    slurm.states.clear()
    assert actions(launch, request, 5) == [WAIT] * 5
    assert len(slurm.submitted) == 2
    assert run_job(slurm, 1) != 0 and not (tmp_path / "out").exists()
    assert run_job(slurm, 2) == 0 and (tmp_path / "out").exists()


def test_a_bug_is_not_retried_and_its_last_lines_are_shown(slurm):
    launch, request = submitted(slurm)
    log = request.ticket.log
    log.write_text(f"Killed, in an earlier start of this job\n{BUG}")
    slurm.states[1] = "FAILED|NonZeroExitCode"
    (verdict,) = poll(launch, request)
    assert (verdict.action, verdict.log) == (GIVE_UP, log)
    assert verdict.why.endswith("(most recent call last):\n  ValueError: boom")


@pytest.mark.parametrize(
    ("output", "is_curable"),
    [
        ("bash: line 1: 13546 Killed                  python train.py", True),
        ("slurmstepd: error: Detected 1 oom-kill event(s)", True),
        ("MemoryError", True),
        ("numpy._core._exceptions._ArrayMemoryError: Unable to allocate 8 GiB", True),
        ("RuntimeError: DefaultCPUAllocator: can't allocate memory", True),
        ("error: results/data/d: Stale file handle", True),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", True),
        (f"its process was killed. {MAY_PASS}", True),
        ("torch.OutOfMemoryError: CUDA out of memory", False),
        ("RuntimeError: CUDA error: device-side assert triggered", False),
        ("ModuleNotFoundError: No module named 'mine'", False),
        ("error: no room to write the results (Disk quota exceeded)", False),
    ],
)
def test_only_trouble_with_memory_or_a_node_is_curable(output, is_curable):
    assert failures.is_curable(output) == is_curable


@pytest.mark.parametrize(
    ("max_minutes", "got_further", "action"),
    [(60, True, WAIT), (60, False, RETRY), (90, True, RETRY)],
)
def test_a_run_longer_than_the_limit_goes_on_for_free(slurm, max_minutes, got_further, action):
    launch, request = submitted(slurm, max_minutes=max_minutes)
    run_job(slurm, 1)
    checkpoint = slurm.results / "runs/run/checkpoint.bin"
    checkpoint.parent.mkdir(parents=True)
    checkpoint.touch()
    written = checkpoint.stat().st_mtime + (60 if got_further else -60)
    os.utime(checkpoint, (written, written))
    slurm.states[1] = "TIMEOUT|TimeLimit"
    assert actions(launch, request, 1) == [action]


@pytest.mark.parametrize("state", ["PENDING|Priority", "RUNNING|None"])
def test_a_new_launch_adopts_a_live_job(slurm, state):
    submitted(slurm)
    slurm.states[1] = state
    assert work_in_the_queue(slurm.results, Cluster()) == [request_for().work]
    launch, request = submitted(slurm)
    slurm.states[1] = "COMPLETED|None"
    assert actions(launch, request, 1) == [DONE]
    assert len(slurm.submitted) == 1
    assert not any(slurm.results.glob("jobs/slurm/*"))


@pytest.mark.parametrize(("output_is_kept", "action"), [(True, DONE), (False, WAIT)])
def test_a_job_that_finished_between_launches_counts(slurm, tmp_path, output_is_kept, action):
    submitted(slurm)
    run_job(slurm, 1)
    slurm.states.clear()
    if not output_is_kept:
        (tmp_path / "out").unlink()
    assert actions(slurm.launch(), request_for(), 1) == [action]
    assert len(slurm.submitted) == (1 if output_is_kept else 2)


@pytest.mark.parametrize("has_finished", [False, True])
def test_a_job_from_other_settings_is_never_adopted(slurm, has_finished):
    submitted(slurm)
    if has_finished:
        run_job(slurm, 1)
        slurm.states[1] = "COMPLETED|None"
    assert actions(slurm.launch(), request_for(fingerprint="edited"), 2) == [WAIT, WAIT]
    assert slurm.states[1] == ("COMPLETED|None" if has_finished else "CANCELLED|None")
    assert len(slurm.submitted) == 2


def test_a_job_that_shares_a_run_with_a_live_one_waits_outside_the_queue(slurm):
    submitted(slurm, request_for("first", runs=["a", "b"]))
    launch, request = submitted(slurm, request_for("second", runs=["b", "c"]))
    assert actions(launch, request, 3) == [WAIT] * 3 and len(slurm.submitted) == 1
    slurm.states[1] = "COMPLETED|None"
    poll(launch, request)
    assert len(slurm.submitted) == 2


def test_another_job_with_the_same_number_is_left_alone(slurm):
    submitted(slurm)
    slurm.submitted[0] |= {"--job-name": "thesis", "--comment": "(null)"}
    submitted(slurm, request_for(fingerprint="edited"))
    assert slurm.states == {1: "PENDING|Priority", 2: "PENDING|Priority"}


def test_a_launch_cancels_its_own_jobs_on_the_cluster_that_they_went_to(slurm):
    submitted(slurm, request_for("another launch's", runs=[]))
    slurm.asked.clear()
    launch, request = submitted(slurm, sbatch_options=["--clusters=x", "--gpu_cmode=shared"])
    launch.cancel([request, dataclasses.replace(request, ticket=None)])
    assert slurm.states == {1: "PENDING|Priority", 2: "CANCELLED|None"}
    assert {command[0] for command in slurm.asked} == {"squeue", "scancel"}
    assert all("--clusters=x" in command for command in slurm.asked)


def test_options_for_sbatch():
    cluster = Cluster(
        account="lab",
        constraint="a",
        gpu_constraint="b|c",
        gpu_model="a100-80gb",
        gpu_sbatch_options=["--nice=5"],
    )
    assert sbatch_options(cluster, {}) == ["--account=lab", "--constraint=a"]
    assert sbatch_options(cluster, {"slurm_account": "own"}) == ["--account=own", "--constraint=a"]
    assert sbatch_options(cluster, cluster.gpu_resources()) == [
        "--gpus=a100-80gb:1",
        "--account=lab",
        "--constraint=b|c",
        "--nice=5",
    ]
    assert controller_options(Cluster()) == ["--time=2880", "--signal=B:USR1@180"]
