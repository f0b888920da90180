"""Checks of Slurm: whether it takes our requests, its limits, and what an earlier launch left."""

import getpass
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from sfp.core.programs import ask
from sfp.doctor.findings import Finding
from sfp.planning.slurm import commands
from sfp.planning.slurm.commands import Refusal, Refused
from sfp.planning.slurm.options import job_options
from sfp.planning.slurm.tickets import work_in_the_queue
from sfp.specs.site import Cluster

ANSWER_SECONDS = 20


def check_slurm(cluster: Cluster) -> Iterator[Finding]:
    """Try the longest request of each kind without queueing it, and look up the queue's limit."""
    if not shutil.which("sbatch"):
        yield Finding("note", "Slurm: there is no sbatch here, so `cluster` is not checked")
        return
    for kind, gpu in (("other jobs", False), ("training", True)):
        options = job_options(cluster, gpu, cluster.max_minutes)
        asked = " ".join(options)
        try:
            commands.sbatch(["--test-only", *options, "--wrap=true"], ANSWER_SECONDS)
        except Refused as refused:
            if refused.kind is Refusal.NO_ANSWER or "configuration source" in str(refused):
                yield Finding("note", "Slurm: no controller answers, so `cluster` is not checked")
                return
            yield _judge_refusal(kind, asked, refused)
        else:
            yield Finding("ok", f"Slurm takes {kind}: {asked}")
    yield _check_queue_limit(cluster)


def _judge_refusal(kind: str, asked: str, refused: Refused) -> Finding:
    if refused.kind is Refusal.QUEUE_FULL:
        return Finding("note", f"Slurm: the queue is full for {kind} now. A launch would wait.")
    return Finding("FAIL", f"Slurm refuses {kind} ({asked}): {refused}. Correct `cluster`.")


def _check_queue_limit(cluster: Cluster) -> Finding:
    limit = _most_queued_jobs(cluster)
    if limit is None:
        return Finding("ok", "Slurm names no limit on your queued jobs. A launch waits at any.")
    if limit == 0:
        return Finding("FAIL", "Slurm allows you no jobs. Correct cluster.account or cluster.qos.")
    if limit == 1:
        advice = "Launch on the login node: the job of slurm/submit.sh would take that place."
        return Finding("note", f"Slurm allows you one job in the queue. {advice}")
    return Finding("ok", f"Slurm allows you {limit} jobs in the queue. The others wait their turn.")


def _most_queued_jobs(cluster: Cluster) -> int | None:
    """Ask the accounting database, if there is one. A QOS's limit overrides an account's."""
    show = ["sacctmgr", "--noheader", "--parsable2", "show"]
    queries = []
    if cluster.qos:
        queries.append(["qos", cluster.qos, "format=MaxSubmitJobsPerUser"])
    account = [f"account={cluster.account}"] if cluster.account else []
    queries.append(["associations", f"user={getpass.getuser()}", *account, "format=MaxSubmitJobs"])
    for query in queries:
        limits = re.findall(r"^\d+$", ask(*show, *query) or "", re.MULTILINE)
        if limits:
            return max(map(int, limits))
    return None


def check_earlier_launch(cluster: Cluster, results: Path) -> Iterator[Finding]:
    """Name a lock, or jobs, that the next launch will find."""
    if any(Path(".snakemake/locks").glob("*")):
        advice = "If it was killed, run: snakemake --unlock"
        yield Finding("note", f"Snakemake is running here, or has left its lock. {advice}")
    jobs = len(work_in_the_queue(results, cluster))
    if jobs:
        yield Finding("note", f"Slurm has {jobs} jobs of this project. A launch adopts them.")
