"""The shipped profile on a real Slurm. .ci/run starts one; anywhere else these are skipped."""

import os
import re
import subprocess

import pytest

import sfp
from tests.helpers import ENV, Project
from tests.workflow.test_trouble import TINY, wait_for

pytestmark = pytest.mark.skipif("SFP_TEST_SLURM" not in os.environ, reason="needs the test cluster")
FAST = ["--seconds-between-status-checks", "2", "--slurm-init-seconds-before-status-checks", "2"]
# ERM that dawdles while a file exists, so that the test can interrupt it whatever the machine.
SLOW = """
import os, time, sfp
class Slow(sfp.Objective):
    def forward(self, *batch):
        time.sleep(os.path.exists("dawdle"))
        return super().forward(*batch)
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


def test_a_study_survives_cancel_requeue_and_an_edited_config(project, tmp_path):
    train = {"steps": 200, "batch_size": 16, "evaluations": 3}
    experiment = TINY | {"dataset": "fcmnist_5k", "methods": ["SFP+Slow"], "train": train}
    project.only(
        s={
            "experiments": {"e": experiment},
            "figures": {"f": {"kind": "curves", "experiments": ["e"]}},
        }
    )
    cluster = {"partition": "cpu", "gpu_partition": "gpu", "account": "lab", "allow_cpu": True}
    project.edit({"cluster": cluster, "compute": {"checkpoint_seconds": 0.5}})
    project.edit({"methods": {"Slow": {"objective": {"file": "slow.py", "cls": "Slow"}}}})
    (project.folder / "slow.py").write_text(SLOW)
    (project.folder / "dawdle").touch()
    with (tmp_path / "log").open("w") as log:
        command = ["snakemake", "--profile", "slurm", *FAST]
        main = subprocess.Popen(command, cwd=project.folder, env=ENV, stdout=log, stderr=log)
    try:
        folder = wait_for(
            lambda: next(project.results.glob("runs/*/checkpoint.previous.bin"), None)
        ).parent
        (project.folder / "config.yaml").write_text("not: [even YAML")

        def training():
            return [job for job in jobs_of(project) if "rule_train" in job["Comment"]]

        slurm("scancel", training()[-1]["JobId"])
        wait_for(lambda: "resumed at" in (folder / "train.log").read_text())
        requeued = training()[-1]["JobId"]
        slurm("scontrol", "requeue", requeued)
        wait_for(lambda: training()[-1]["JobState"] == "PENDING")
        (project.folder / "dawdle").unlink()
        slurm("scontrol", "update", f"job={requeued}", "StartTime=now")
        assert main.wait(300) == 0, (tmp_path / "log").read_text()
    finally:
        main.terminate()

    run = sfp.load_run(folder)
    assert (folder / "train.log").read_text().count("resumed at") == 2
    spec = run.spec.replace(objective={"name": "erm"})
    whole = sfp.train_spec(spec, project.results / "data" / run.spec.data, tmp_path)
    assert whole.provenance["result"] == run.provenance["result"]
    assert (project.results / "s" / "figures" / "f.pdf").exists()

    rules = {re.match(r"rule_([a-z]+)", job["Comment"])[1] for job in jobs_of(project)}
    assert rules == {"build", "card", "train", "collect"}
    for job in jobs_of(project):
        trains = "rule_train" in job["Comment"]
        assert ("gpu" in job.get("TresPerJob", "") + job.get("TresPerNode", "")) == trains
        assert (job["Partition"], job["Account"]) == ("gpu" if trains else "cpu", "lab")
    first, second = training()
    assert (
        second["TimeLimit"] > first["TimeLimit"]
        and second["MinMemoryNode"] != first["MinMemoryNode"]
    )


def test_a_job_that_finds_no_gpu_says_so(project):
    project.only(s={"experiments": {"e": TINY | {"dataset": "fcmnist_5k"}}})
    project.run("snakemake", "s.e", "--profile", "slurm", *FAST, "--retries", "0", ok=False)
    assert "torch finds none" in project.run("sfp", "status")


def test_snakemake_as_a_job_with_gres_and_runs_that_share_a_gpu(project):
    project.only(s={"experiments": {"e": TINY | {"dataset": "fcmnist_5k", "seeds": [0, 1, 2]}}})
    cluster = {"gpu_flag": "gres", "gpu_model": "fake", "allow_cpu": True}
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
    (shared,) = [job for job in jobs_of(project) if "rule_train" in job.get("Comment", "")]
    assert (shared["TresPerNode"], shared["NumCPUs"]) == ("gres:gpu:fake:1", "3")
