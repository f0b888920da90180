"""What to ask Slurm for, and what the state of a submitted job means.

Snakemake's Slurm executor submits the jobs, but waits for ever on several ways that one can end.
"""

import os
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sfp.core.files import write_atomic
from sfp.core.programs import ask
from sfp.specs.site import Cluster

FAILED = "BOOT_FAIL CANCELLED DEADLINE FAILED OUT_OF_MEMORY REVOKED SPECIAL_EXIT TIMEOUT".split()
# Why a job can be pending that no wait will cure.
NEVER_STARTS = (
    "AccountNotAllowed BadConstraints InvalidAccount InvalidQOS PartitionConfig PartitionNodeLimit "
    "PartitionTimeLimit QOSNotAllowed"
).split()
PATIENCE_SECONDS = 1800  # with a controller that does not answer
MOST_INTERRUPTIONS = 100  # of one job


class Verdict(NamedTuple):
    """`resubmit` uses up no retry and asks for no more; `retry` does both."""

    action: Literal["wait", "done", "resubmit", "retry", "give up"]
    why: str = ""


def sbatch_options(cluster: Cluster, resources: Mapping[str, Any]) -> list[str]:
    """The executor refuses GPU types with a hyphen, so the request is written here."""
    options = [f"--gres={resources['gres']}"] if resources.get("gres") else []
    if resources.get("gpu") or resources.get("gpu_model"):
        wanted = filter(None, [resources.get("gpu_model"), resources.get("gpu") or 1])
        options.append(f"--gpus={':'.join(map(str, wanted))}")
    names = [name for name in ("slurm_account", "qos", "constraint") if resources.get(name)]
    own = {f"--{name.removeprefix('slurm_')}" for name in names}
    site = cluster.options(bool(options))
    return options + [each for each in site if each.split("=")[0] not in own]


def job_options(cluster: Cluster, gpu: bool, minutes: int) -> list[str]:
    """For a job that Snakemake does not submit."""
    resources = cluster.gpu_resources() if gpu else {"slurm_partition": cluster.partition}
    partition = [f"--partition={name}"] if (name := resources.get("slurm_partition")) else []
    return [*partition, f"--time={minutes}", *sbatch_options(cluster, resources)]


def _no_retry_file(results: Path, job_id: str) -> Path:
    return results / "jobs" / "slurm" / f"{job_id}.no_retry"


def forbid_retry(results: Path, why: str) -> None:
    """From inside a job that would fail again in the same way."""
    if job_id := os.environ.get("SLURM_JOB_ID"):
        write_atomic(_no_retry_file(results, job_id), why)


def wait_for_controller() -> None:
    """A submission that failed for want of one would use up a retry."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        answer = ask("scontrol", "ping") or "DOWN"
        if "UP" in answer or "DOWN" not in answer:
            return
        time.sleep(5)


class Watch:
    def __init__(self, results: Path, cluster: Cluster) -> None:
        self.results = results
        # Each job went to this cluster, or to one that an option for it names.
        elsewhere = [[option] for option in cluster.other_clusters()]
        everything = any(each in cluster.sbatch_options for each in cluster.other_clusters())
        self.clusters: list[list[str]] = elsewhere if everything else [[], *elsewhere]
        self.cluster_of: dict[str, list[str]] = {}
        self.answered = time.monotonic()
        self.sightings = Counter[tuple[str, str]]()
        self.interruptions = Counter[Path]()

    def finish_flag(self, job_name: str, number: int) -> Path:
        """A job that succeeds touches this, which tells once squeue has forgotten it."""
        return self.results / "jobs" / "slurm" / f"{job_name}-{number}.done"

    def poll(self, job_name: str, flags: Mapping[str, Path]) -> dict[str, Verdict]:
        """`flags` has each active job's, by its id."""
        query = ["--noheader", "--all", "--states=all", f"--name={job_name}", "--format=%i|%T|%r"]
        answers = [ask("squeue", *query, *cluster) for cluster in self.clusters]
        if None in answers:
            if time.monotonic() - self.answered < PATIENCE_SECONDS:
                return dict.fromkeys(flags, Verdict("wait"))
            why = f"squeue was silent for {PATIENCE_SECONDS // 60} minutes. Launch again later"
            return dict.fromkeys(flags, Verdict("give up", why))
        self.answered = time.monotonic()
        states = {}
        for cluster, answer in zip(self.clusters, answers, strict=True):
            for line in str(answer).splitlines():
                if line.count("|") > 1:
                    job_id, state, reason = line.split("|", 2)
                    states[job_id], self.cluster_of[job_id] = (state, reason), cluster
        return {
            job_id: self.judge(job_id, flag, *states.get(job_id, ("GONE", "")))
            for job_id, flag in flags.items()
        }

    def cancel_all(self, job_name: str) -> None:
        for cluster in self.clusters:
            ask("scancel", "--quiet", f"--name={job_name}", *cluster)

    def judge(self, job_id: str, flag: Path, state: str, reason: str) -> Verdict:
        if state == "COMPLETED" or (state == "GONE" and flag.exists()):
            flag.unlink(missing_ok=True)
            return Verdict("done")
        no_retry = _no_retry_file(self.results, job_id)
        if state in (*FAILED, "GONE") and no_retry.exists():
            why = no_retry.read_text(encoding="utf-8")
            no_retry.unlink()
            return Verdict("give up", why)
        if state in FAILED:
            return Verdict("retry", f"it ended as {state}")
        barred = state == "PENDING" and (reason in NEVER_STARTS or "PerJob" in reason)
        held = state == "REQUEUE_HOLD" or "requeued held" in reason.replace("_", " ")
        if not (barred or held or state in ("GONE", "NODE_FAIL", "PREEMPTED")):
            return Verdict("wait")
        # Each of these can pass by itself, as when Slurm is about to requeue the job.
        self.sightings[job_id, state] += 1
        if self.sightings[job_id, state] < 3:
            return Verdict("wait")
        if state != "GONE":  # another cluster may have a job with its number
            ask("scancel", "--quiet", *self.cluster_of.get(job_id, []), job_id)
        if barred:
            return Verdict("give up", f"Slurm will never start it ({reason}). Correct `cluster`")
        self.interruptions[flag] += 1
        if state == "PREEMPTED" and self.interruptions[flag] <= MOST_INTERRUPTIONS:
            return Verdict("resubmit", "it was pre-empted")
        why = "it left the queue unfinished" if state == "GONE" else f"it ended as {state}"
        return Verdict("retry", why)
