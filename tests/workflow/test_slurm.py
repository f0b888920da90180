"""The shipped profile on a real Slurm. .ci/run starts one; anywhere else these are skipped."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

import sfp
from tests.helpers import ENV
from tests.projects import Project
from tests.workflow.test_trouble import TINY, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("SFP_TEST_SLURM" not in os.environ, reason="needs the test cluster"),
]
CLUSTER = Path(os.environ.get("SLURM_CONF", "")).parent
FAST = ["--seconds-between-status-checks", "2"]
DIGITS = TINY | {"dataset": "fcmnist_5k"}
# Slow is ERM that dawdles while a file exists, so that a test can interrupt it on any machine.
PLUGINS = """
import os, time, sfp, torch

class Slow(sfp.Objective):
    def forward(self, *batch):
        if os.path.exists("dawdle"):
            time.sleep(1)
        return super().forward(*batch)

class Greedy(sfp.Objective):
    def forward(self, *batch):
        raise torch.OutOfMemoryError

class Buggy(sfp.Objective):
    def forward(self, *batch):
        return {}["a slip"]
"""
# A rule that runs until it is told to end, and writes its parameter.
NAP = """
rule nap:
    output: "{name}.txt"
    params: word=lambda wildcards: Path(wildcards.name + ".word").read_text()
    shell: "touch {wildcards.name}.started; until [ -e {wildcards.name}.end ]; do sleep 0.2; done;"
           "echo {params.word} > {output}"
"""


@pytest.fixture
def project(tmp_path):
    """A project whose jobs end with the test, since they would fill the next test's queue."""
    project = Project(tmp_path / "my project")
    yield project
    for job in jobs_of(project):
        subprocess.run(["scancel", "--quiet", job["JobId"]])


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def jobs_of(project, rule=""):
    """Return what Slurm recorded of each job whose rule starts with `rule`, oldest first."""
    jobs = []
    for line in slurm("scontrol", "--oneliner", "show", "job").splitlines():
        job = dict(re.findall(r"(\S+?)=(\S*)", line))
        if f"WorkDir={project.folder} " in line and rule_of(job).startswith(rule):
            jobs.append(job)
    return sorted(jobs, key=lambda job: int(job["JobId"]))


def rule_of(job):
    return job["JobName"].split(":")[-1]


def training(project):
    return jobs_of(project, "train")


def request_of(job):
    return job["TimeLimit"], job["MinMemoryNode"]


def queue_of(most):
    """Return the environment in which sbatch refuses while so many jobs are queued."""
    return {"PATH": f"{CLUSTER / 'limited'}:{ENV['PATH']}", "SFP_TEST_MAX_JOBS": str(most)}


def add_plugins(project, *names):
    (project.folder / "mine.py").write_text(PLUGINS)
    methods = {name: {"objective": {"file": "mine.py", "cls": name}} for name in names}
    project.edit({"methods": methods})


def launch_command(*arguments):
    return ["snakemake", *arguments, "--profile", "slurm", *FAST]


def start(project, *arguments):
    """Launch in the background, with the output in the project's file `log`."""
    with (project.folder / "log").open("w") as log:
        command = launch_command(*arguments)
        return subprocess.Popen(command, cwd=project.folder, env=ENV, stdout=log, stderr=log)


def write_slow_study(project, cluster):
    train = {"steps": 600, "batch_size": 16, "evaluations": 3}
    experiment = DIGITS | {"methods": ["SFP+Slow"], "train": train}
    figures = {"f": {"kind": "curves", "experiments": ["e"]}}
    project.only(s={"experiments": {"e": experiment}, "figures": figures})
    project.edit({"cluster": cluster | {"allow_cpu": True}, "compute": {"checkpoint_seconds": 0.5}})
    add_plugins(project, "Slow")
    (project.folder / "dawdle").touch()


def run_with_a_checkpoint(project):
    """Wait until the study's run has one, and return its folder."""
    checkpoints = "runs/*/checkpoint.previous.bin"
    return wait_for(lambda: next(project.results.glob(checkpoints), None), 300).parent


def assert_as_if_uninterrupted(project, folder):
    run = sfp.load_run(folder)
    spec = run.spec.replace(objective={"name": "erm"})
    whole = sfp.train_spec(spec, project.results / "data" / run.spec.data, project.folder / "whole")
    assert whole.provenance["result"] == run.provenance["result"]
    assert (project.results / "s" / "figures" / "f.pdf").exists()


@contextlib.contextmanager
def slow_study(project, cluster, *options):
    """Yield the run's folder once it has a checkpoint. At the end, the study must finish."""
    write_slow_study(project, cluster)
    launch = start(project, *options)
    try:
        folder = run_with_a_checkpoint(project)
        yield folder
        (project.folder / "dawdle").unlink(missing_ok=True)
        assert launch.wait(300) == 0, (project.folder / "log").read_text()
    finally:
        launch.kill()
    assert_as_if_uninterrupted(project, folder)


def resumes(folder, times):
    wait_for(lambda: (folder / "train.log").read_text().count("resumed at") == times, 300)


def preempt():
    whole_node = ["--partition=urgent", "--cpus-per-task=16"]
    slurm("sbatch", "--wait", *whole_node, "--output=/dev/null", "--wrap=true")


def release(project, rule):
    """Start the rule's requeued job, which Slurm would hold for two minutes."""
    wait_for(lambda: jobs_of(project, rule)[-1]["JobState"] == "PENDING")
    time.sleep(2)  # a node refuses a job that starts in the second in which it was stopped
    slurm("scontrol", "update", f"job={jobs_of(project, rule)[-1]['JobId']}", "StartTime=now")


def test_preemption_in_both_modes_costs_no_retry_and_the_config_may_be_edited(project):
    cluster = {
        "partition": "cpu",
        "gpu_partition": "cancelled",
        "account": "lab",
        "gpu_model": "fake-80gb",
        "gpu_constraint": "fast",
        "sbatch_options": ["--nice=7"],
    }
    with slow_study(project, cluster, "--retries", "0") as folder:
        (project.folder / "config.yaml").write_text("not: [even YAML")
        preempt()
        resumes(folder, 1)
        first, second = training(project)
        assert (first["JobName"], first["JobState"]) == ("s.e:train", "PREEMPTED")
        assert request_of(first) == request_of(second)

        slurm("scontrol", "update", "partition=cancelled", "PreemptMode=REQUEUE")
        try:
            preempt()
        finally:
            slurm("scontrol", "update", "partition=cancelled", "PreemptMode=CANCEL")
        release(project, "train")
        resumes(folder, 2)
        assert len(training(project)) == 2

    queued = {rule_of(job).split("_")[0] for job in jobs_of(project)}
    assert queued == {"build", "card", "train", "collect"}
    for job in jobs_of(project):
        trains = rule_of(job) == "train"
        assert ("fake-80gb" in job.get("TresPerJob", "")) == trains
        assert (job["Features"] == "fast") == trains
        assert job["Partition"] == ("cancelled" if trains else "cpu")
        assert (job["Account"], job["Nice"]) == ("lab", "7")


def test_a_node_set_down_a_cancelled_job_and_a_stopped_controller(project):
    node = slurm("sinfo", "--noheader", "--partition=cpu", "--format=%N").strip()
    with slow_study(project, {}) as folder:
        slurm("scontrol", "update", f"job={training(project)[-1]['JobId']}", "Requeue=0")
        slurm("scontrol", "update", f"node={node}", "state=down", "reason=test")
        subprocess.run(["scontrol", "update", f"node={node}", "state=resume"])  # unless it is back
        resumes(folder, 1)
        first, second = training(project)
        assert first["JobState"] == "NODE_FAIL" and second["TimeLimit"] > first["TimeLimit"]
        slurm("scancel", second["JobId"])
        resumes(folder, 2)

        os.kill(int((CLUSTER / "slurmctld.pid").read_text()), signal.SIGTERM)
        try:
            (project.folder / "dawdle").unlink()
            wait_for(lambda: "does not answer" in (project.folder / "log").read_text())
            time.sleep(int(os.environ.get("SFP_TEST_OUTAGE", 30)))
        finally:
            subprocess.run(["slurmctld"], check=True)
    assert (folder / "train.log").read_text().count("resumed at") == 2


def controller_has_ended(project):
    """Until it has, give it time enough for the figure and the report on any machine."""
    controller = jobs_of(project, "snakemake")[-1]
    if controller["TimeLimit"] == "00:01:00":
        subprocess.run(["scontrol", "update", f"job={controller['JobId']}", "TimeLimit=10"])
    return controller["JobState"] in ("COMPLETED", "FAILED")


def test_a_run_and_its_controlling_job_both_outlast_the_time_limit(project):
    write_slow_study(project, {"max_minutes": 1, "partition": "cpu"})
    project.run("slurm/submit.sh", "s", *FAST, "--retries", "0")
    folder = run_with_a_checkpoint(project)
    resumes(folder, 1)
    (project.folder / "dawdle").unlink()
    wait_for(lambda: controller_has_ended(project), 300)
    assert (project.results / "s/report.html").exists()

    assert training(project)[0]["JobState"] == "TIMEOUT"
    assert len(jobs_of(project, "snakemake")) > 1
    assert all(job["JobState"] != "CANCELLED" for job in training(project))
    assert len(training(project)) == (folder / "train.log").read_text().count("started on")
    assert_as_if_uninterrupted(project, folder)


def test_a_controlling_job_with_no_room_for_a_successor_is_requeued(project):
    project.add_rules(NAP)
    (project.folder / "a.word").write_text("first")
    project.run("slurm/submit.sh", "a.txt", *FAST, env=queue_of(2))
    wait_for((project.folder / "a.started").exists)
    (controller,) = jobs_of(project, "snakemake")
    assert "--unlock" in project.run("slurm/submit.sh", "a.txt", ok=False)

    slurm("scancel", "--batch", "--signal=USR1", controller["JobId"])
    release(project, "snakemake")
    log = project.results / f"logs/snakemake-{controller['JobId']}.log"
    wait_for(lambda: "adopted" in log.read_text())
    (project.folder / "a.end").touch()
    wait_for(lambda: jobs_of(project)[0]["JobState"] == "COMPLETED")
    assert [rule_of(job) for job in jobs_of(project)] == ["snakemake", "nap"]


def test_after_kill_9_a_launch_adopts_what_is_unchanged_and_redoes_the_rest(project):
    project.add_rules(NAP)
    names = ["running", "running_edited", "finished", "finished_edited"]
    targets = [f"{name}.txt" for name in names]
    for name in names:
        (project.folder / f"{name}.word").write_text("first")
    first = start(project, *targets)
    wait_for(lambda: len(list(project.folder.glob("*.started"))) == 4)
    first.kill()
    first.wait()

    for name in ("finished", "finished_edited"):
        (project.folder / f"{name}.end").touch()
    wait_for(lambda: [job["JobState"] for job in jobs_of(project)].count("COMPLETED") == 2)
    for name in ("running_edited", "finished_edited"):
        (project.folder / f"{name}.word").write_text("second")
    project.run("snakemake", "--unlock")
    second = start(project, *targets)
    wait_for(lambda: len(jobs_of(project)) == 6)
    for name in names:
        (project.folder / f"{name}.end").touch()
    assert second.wait(120) == 0, (project.folder / "log").read_text()

    words = [(project.folder / target).read_text().strip() for target in targets]
    assert words == ["first", "second", "first", "second"]
    again = {job["JobName"] for job in jobs_of(project)[4:]}
    assert again == {"running_edited:nap", "finished_edited:nap"}


def test_a_full_queue_and_a_submission_that_times_out_cost_nothing(project, tmp_path):
    project.add_rules('rule small:\n output: "{n}.txt"\n shell: "touch {output}"')
    timing_out = tmp_path / "sbatch"
    timing_out.write_text(
        f'#!/bin/sh\n[ -e timed_out ] && exec {CLUSTER}/limited/sbatch "$@"\n'
        f'{shutil.which("sbatch")} "$@" >timed_out\n'
        'echo "sbatch: error: Socket timed out on send/recv operation" >&2; exit 1\n'
    )
    timing_out.chmod(0o755)
    (tmp_path / "home").touch()  # a home that not even root can write in
    site = {"PATH": f"{tmp_path}:{ENV['PATH']}", "SFP_TEST_MAX_JOBS": "1"}
    site |= {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": ""}

    said = project.run(*launch_command("1.txt", "2.txt", "3.txt", "--retries", "0"), env=site)
    assert said.count("The queue is full") == 1 and "does not answer" in said
    assert [job["JobState"] for job in jobs_of(project)] == ["COMPLETED"] * 3


def test_what_cannot_work_fails_at_once_with_its_cause(project):
    """A request that no wait will grant; a GPU out of memory, and a bug; then absent data."""
    launch = launch_command("s.e")
    project.only(s={"experiments": {"e": DIGITS | {"methods": ["Greedy", "Buggy"]}}})
    add_plugins(project, "Greedy", "Buggy")
    project.edit({"cluster": {"partition": "short", "allow_cpu": True}})
    assert "never start it (PartitionTimeLimit)" in project.run(*launch, ok=False)

    project.edit({"cluster": {"partition": "cpu"}})
    said = project.run(*launch, ok=False)
    assert "Lower train.batch_size" in said
    assert "KeyError: 'a slip' (at " in said and "slurm_logs/s.e:train-" in said
    assert len(training(project)) == 1

    before = len(jobs_of(project))
    project.only(s={"experiments": {"f": TINY | {"dataset": "waterbirds"}}})
    assert "waterbird_complete95" in project.run("slurm/submit.sh", "s", ok=False)
    assert len(jobs_of(project)) == before


def test_a_job_that_was_killed_is_retried_with_more_memory(project):
    first_time = "[ -e once ] || {{ touch once; sh -c 'kill -9 $$' | cat; }}"
    project.add_rules(f'rule big:\n output: "big.txt"\n shell: "{first_time}; touch {{output}}"')
    project.run(*launch_command("big.txt"))
    assert [job["MinMemoryNode"] for job in jobs_of(project)] == ["4000M", "8000M"]


def test_the_doctor_as_a_job(project):
    project.edit({"cluster": {"gpu_partition": "gpu", "partition": "nowhere"}})
    said = project.run("sfp", "doctor", "--submit", ok=False)
    assert "FAIL  Slurm refuses other jobs" in said and "ok    Slurm takes training" in said
    assert "FAIL  Slurm allotted this job a GPU" in said and "ok    SFP: trains" in said


def test_a_job_that_finds_no_gpu_says_so(project):
    project.only(s={"experiments": {"e": DIGITS}})
    said = project.run(*launch_command("s.e", "--retries", "0"), ok=False)
    assert "torch finds none" in said and "torch finds none" in project.run("sfp", "status")


def test_snakemake_as_a_job_with_gres_and_runs_that_share_a_gpu(project):
    project.only(s={"experiments": {"e": DIGITS | {"seeds": [0, 1, 2]}}})
    cluster = {"gpu_flag": "gres", "gpu_model": "fake-80gb", "allow_cpu": True}
    project.edit({"cluster": cluster, "compute": {"runs_per_job": 3}})
    (project.folder / "site.yaml").write_text("cluster: {account: lab}")
    overrides = ("--configfile", "site.yaml", "--config", "cluster={max_minutes: 90}")
    project.run("slurm/submit.sh", "s.e", *FAST, *overrides)
    controller = jobs_of(project)[0]
    assert (controller["Account"], controller["TimeLimit"]) == ("lab", "01:30:00")

    wait_for(lambda: jobs_of(project)[0]["JobState"] in ("COMPLETED", "FAILED"), 300)
    log = next(project.results.glob("logs/snakemake-*"))
    assert jobs_of(project)[0]["JobState"] == "COMPLETED", log.read_text()
    assert project.run("sfp", "status").startswith("s: 3 done")
    (shared,) = training(project)
    assert (shared["TresPerNode"], shared["NumCPUs"]) == ("gres:gpu:fake-80gb:1", "3")
