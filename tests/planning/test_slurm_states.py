"""What each state of a job leads to. tests/workflow/test_slurm.py has the real thing."""

import pytest

from sfp.planning import slurm
from sfp.specs.site import Cluster


@pytest.mark.parametrize(
    ("listed", "finished", "actions"),
    [
        ("7|RUNNING|None", False, ["wait"] * 3),
        ("7|PENDING|Priority", False, ["wait"] * 3),
        ("7|TIMEOUT|TimeLimit", False, ["retry"]),
        ("7|PREEMPTED|None", False, ["wait", "wait", "resubmit"]),
        ("7|NODE_FAIL|NodeDown", False, ["wait", "wait", "retry"]),
        ("7|PENDING|launch failed requeued held", False, ["wait", "wait", "retry"]),
        ("7|PENDING|PartitionTimeLimit", False, ["wait", "wait", "give up"]),
        ("", True, ["done"]),
        ("", False, ["wait", "wait", "retry"]),
        (None, False, ["wait"] * 20),
    ],
)
def test_every_end_is_noticed_within_three_polls(tmp_path, monkeypatch, listed, finished, actions):
    monkeypatch.setattr(slurm, "ask", lambda *command: listed)
    watch, flag = slurm.Watch(tmp_path, Cluster()), tmp_path / "flag"
    if finished:
        flag.touch()
    assert [watch.poll("name", {"7": flag})["7"].action for _ in actions] == actions


def test_a_controller_that_never_answers_ends_in_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(slurm, "ask", lambda *command: None)
    monkeypatch.setattr(slurm, "PATIENCE_SECONDS", 0)
    assert slurm.Watch(tmp_path, Cluster()).poll("name", {"7": tmp_path})["7"].action == "give up"


def test_a_job_is_sought_and_cancelled_on_the_cluster_that_it_was_sent_to(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(slurm, "ask", lambda *command: asked.append(command) or "")
    watch = slurm.Watch(tmp_path, Cluster(sbatch_options=["--clusters=x", "--gpu_cmode=shared"]))
    watch.poll("name", {"7": tmp_path / "flag"})
    watch.cancel_all("name")
    assert {command[0] for command in asked} >= {"squeue", "scancel"}
    assert all("--clusters=x" in command for command in asked)


def test_options_for_sbatch():
    cluster = Cluster(
        account="lab",
        constraint="a",
        gpu_constraint="b|c",
        gpu_model="a100-80gb",
        gpu_sbatch_options=["--nice=5"],
    )
    assert slurm.sbatch_options(cluster, {}) == ["--account=lab", "--constraint=a"]
    assert slurm.sbatch_options(cluster, cluster.gpu_resources()) == [
        "--gpus=a100-80gb:1",
        "--account=lab",
        "--constraint=b|c",
        "--nice=5",
    ]
