"""The shipped profile on a real Slurm. .ci/run starts one; anywhere else these are skipped."""

import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

import sfp
from tests.helpers import ENV
from tests.projects import Project
from tests.workflow.test_trouble import TINY, wait_for

pytestmark = pytest.mark.skipif("SFP_TEST_SLURM" not in os.environ, reason="needs the test cluster")
FAST = ["--seconds-between-status-checks", "2", "--slurm-init-seconds-before-status-checks", "2"]
# ERM that dawdles while a file exists, so that the test can interrupt it whatever the machine.
SLOW = """
import os, time, sfp, torch
class Slow(sfp.Objective):
    def forward(self, *batch):
        time.sleep(os.path.exists("dawdle"))
        return super().forward(*batch)
class Greedy(sfp.Objective):
    def forward(self, *batch):
        raise torch.OutOfMemoryError
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def jobs_of(project):
    """What Slurm recorded of each job, oldest first."""
    jobs = [
        dict(re.findall(r"(\S+?)=(\S*)", line))
        for line in slurm("scontrol", "-o", "show", "job").splitlines()
    ]
    return sorted(
        (job for job in jobs if job.get("WorkDir") == str(project.folder)),
        key=lambda job: int(job["JobId"]),
    )


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


def training(project):
    return [job for job in jobs_of(project) if "rule_train" in job.get("Comment", "")]


@contextlib.contextmanager
def slow_study(project, cluster, *options):
    """Yields the run's folder once it has a checkpoint. At the end, the study must finish."""
    train = {"steps": 600, "batch_size": 16, "evaluations": 3}
    experiment = TINY | {"dataset": "fcmnist_5k", "methods": ["SFP+Slow"], "train": train}
    figures = {"f": {"kind": "curves", "experiments": ["e"]}}
    project.only(s={"experiments": {"e": experiment}, "figures": figures})
    project.edit({"cluster": cluster | {"allow_cpu": True}, "compute": {"checkpoint_seconds": 0.5}})
    project.edit({"methods": {"Slow": {"objective": {"file": "slow.py", "cls": "Slow"}}}})
    (project.folder / "slow.py").write_text(SLOW)
    (project.folder / "dawdle").touch()
    with (project.folder / "log").open("w") as log:
        command = ["snakemake", "--profile", "slurm", *FAST, *options]
        main = subprocess.Popen(command, cwd=project.folder, env=ENV, stdout=log, stderr=log)
    try:
        found = wait_for(
            lambda: next(project.results.glob("runs/*/checkpoint.previous.bin"), None), 300
        )
        yield found.parent
        (project.folder / "dawdle").unlink(missing_ok=True)
        assert main.wait(300) == 0, (project.folder / "log").read_text()
    finally:
        main.terminate()
    run = sfp.load_run(found.parent)
    spec = run.spec.replace(objective={"name": "erm"})
    whole = sfp.train_spec(spec, project.results / "data" / run.spec.data, project.folder / "whole")
    assert whole.provenance["result"] == run.provenance["result"]
    assert (project.results / "s" / "figures" / "f.pdf").exists()


def resumes(folder, times):
    wait_for(lambda: (folder / "train.log").read_text().count("resumed at") == times, 300)


def preempt():
    slurm(
        "sbatch",
        "--wait",
        "--partition=urgent",
        "--cpus-per-task=16",
        "--output=/dev/null",
        "--wrap=true",
    )


def release(project):
    """Slurm holds a requeued job for two minutes."""
    wait_for(lambda: training(project)[-1]["JobState"] == "PENDING")
    slurm("scontrol", "update", f"job={training(project)[-1]['JobId']}", "StartTime=now")


def test_preemption_in_both_modes_costs_no_retry_and_the_config_may_be_edited(project):
    cluster = {
        "partition": "cpu",
        "gpu_partition": "cancelled",
        "account": "lab",
        "gpu_model": "fake-80gb",
    }
    cluster |= {"gpu_constraint": "fast", "sbatch_options": ["--nice=7"]}
    with slow_study(project, cluster, "--retries", "0") as folder:
        (project.folder / "config.yaml").write_text("not: [even YAML")
        preempt()
        resumes(folder, 1)
        first, second = training(project)
        assert first["JobState"] == "PREEMPTED"
        assert [first[key] for key in ("TimeLimit", "MinMemoryNode")] == [
            second[key] for key in ("TimeLimit", "MinMemoryNode")
        ]

        slurm("scontrol", "update", "partition=cancelled", "PreemptMode=REQUEUE")
        try:
            preempt()
        finally:
            slurm("scontrol", "update", "partition=cancelled", "PreemptMode=CANCEL")
        release(project)
        resumes(folder, 2)
        assert len(training(project)) == 2

    rules = {re.match(r"rule_([a-z]+)", job["Comment"])[1] for job in jobs_of(project)}
    assert rules == {"build", "card", "train", "collect"}
    for job in jobs_of(project):
        trains = "rule_train" in job["Comment"]
        assert ("fake-80gb" in job.get("TresPerJob", "")) == (job["Features"] == "fast") == trains
        assert (job["Partition"] == "cancelled", job["Account"], job["Nice"]) == (
            trains,
            "lab",
            "7",
        )


def test_a_node_set_down_a_cancelled_job_and_a_stopped_controller(project):
    node, home = (
        slurm("sinfo", "-h", "-p", "cpu", "-o", "%N").strip(),
        Path(os.environ["SLURM_CONF"]).parent,
    )
    with slow_study(project, {}) as folder:
        slurm("scontrol", "update", f"job={training(project)[-1]['JobId']}", "Requeue=0")
        slurm("scontrol", "update", f"node={node}", "state=down", "reason=test")
        subprocess.run(["scontrol", "update", f"node={node}", "state=resume"])  # unless it is back
        resumes(folder, 1)
        first, second = training(project)
        assert first["JobState"] == "NODE_FAIL" and second["TimeLimit"] > first["TimeLimit"]
        slurm("scancel", second["JobId"])
        resumes(folder, 2)

        os.kill(int((home / "slurmctld.pid").read_text()), signal.SIGTERM)
        try:
            (project.folder / "dawdle").unlink()
            time.sleep(int(os.environ.get("SFP_TEST_OUTAGE", 130)))
        finally:
            subprocess.run(["slurmctld"], check=True)
    assert (folder / "train.log").read_text().count("resumed at") == 2


def test_a_time_limit(project):
    with slow_study(project, {"max_minutes": 1, "partition": "cpu"}) as folder:
        resumes(folder, 1)
        assert training(project)[0]["JobState"] == "TIMEOUT"


def test_what_cannot_work_fails_at_once_with_its_cause(project):
    """A request that no wait will grant; then a GPU that runs out of memory; then absent data."""
    launch = ("snakemake", "s.e", "--profile", "slurm", *FAST)
    project.only(s={"experiments": {"e": TINY | {"dataset": "fcmnist_5k", "methods": ["Greedy"]}}})
    project.edit({"methods": {"Greedy": {"objective": {"file": "slow.py", "cls": "Greedy"}}}})
    (project.folder / "slow.py").write_text(SLOW)
    project.edit({"cluster": {"partition": "short", "allow_cpu": True}})
    assert "never start it (PartitionTimeLimit)" in project.run(*launch, ok=False)
    project.edit({"cluster": {"partition": "cpu"}})
    assert "Lower train.batch_size" in project.run(*launch, ok=False)
    assert len(training(project)) == 1

    before = len(jobs_of(project))
    project.edit({"studies": {"s": {"experiments": {"f": TINY | {"dataset": "waterbirds"}}}}})
    assert "Nothing was queued" in project.run("snakemake", "s", *launch[2:], ok=False)
    assert len(jobs_of(project)) == before


def test_the_doctor_as_a_job(project):
    project.edit({"cluster": {"gpu_partition": "gpu", "partition": "nowhere"}})
    said = project.run("sfp", "doctor", "--submit", ok=False)
    assert "FAIL  Slurm refuses other jobs" in said and "ok    Slurm takes training" in said
    assert "FAIL  Slurm allotted this job a GPU" in said and "ok    SFP: trains" in said


def test_a_job_that_finds_no_gpu_says_so(project):
    project.only(s={"experiments": {"e": TINY | {"dataset": "fcmnist_5k"}}})
    project.run("snakemake", "s.e", "--profile", "slurm", *FAST, "--retries", "0", ok=False)
    assert "torch finds none" in project.run("sfp", "status")


def test_snakemake_as_a_job_with_gres_and_runs_that_share_a_gpu(project):
    project.only(s={"experiments": {"e": TINY | {"dataset": "fcmnist_5k", "seeds": [0, 1, 2]}}})
    cluster = {"gpu_flag": "gres", "gpu_model": "fake-80gb", "allow_cpu": True}
    project.edit({"cluster": cluster, "compute": {"runs_per_job": 3}})
    (project.folder / "site.yaml").write_text("cluster: {account: lab}")
    overrides = ("--configfile", "site.yaml", "--config", "cluster={max_minutes: 90}")
    project.run("slurm/submit.sh", "s.e", *FAST, *overrides)
    assert [jobs_of(project)[0][key] for key in ("Account", "TimeLimit")] == ["lab", "01:30:00"]
    wait_for(lambda: jobs_of(project)[0]["JobState"] in ("COMPLETED", "FAILED"), 300)
    assert jobs_of(project)[0]["JobState"] == "COMPLETED", next(
        project.results.glob("logs/snakemake-*")
    ).read_text()
    assert project.run("sfp", "status").startswith("s: 3 done")
    (shared,) = training(project)
    assert (shared["TresPerNode"], shared["NumCPUs"]) == ("gres:gpu:fake-80gb:1", "3")
