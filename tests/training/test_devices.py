"""Finding a GPU, sharing it, and saying why it cannot be used. No GPU is needed."""

import os
import threading
from pathlib import Path

import psutil
import pytest
import torch

import sfp
from sfp.cli import training_jobs
from sfp.core.errors import MAY_PASS
from sfp.devices import cuda, gpus
from sfp.devices.hardware import Hardware
from sfp.planning.training_jobs import TrainingJobs
from tests.dags import RecordingDag


def gpu_only():
    return Hardware.detect("fp32", allow_cpu=False)


@pytest.mark.parametrize(("build", "is_retried"), [("13.0", True), (None, False)])
def test_a_promised_gpu_that_is_missing_is_an_error(monkeypatch, capsys, build, is_retried):
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", build)
    with pytest.raises(sfp.UserError, match="allow_cpu") as caught:
        gpu_only()
    assert (MAY_PASS in str(caught.value)) == is_retried

    assert Hardware.detect("fp32").device.type == "cpu"
    warning = capsys.readouterr().err
    assert "Using the CPU" in warning and MAY_PASS not in warning


def test_a_failed_cuda_start_outside_slurm_is_not_silent(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(cuda, "ask_driver", lambda fact: ["535.104.05"])
    with pytest.raises(sfp.UserError, match=r"too new for driver 535.*cu126"):
        gpu_only()


@pytest.mark.parametrize(
    ("capability", "usable"), [((7, 0), False), ((6, 0), False), ((8, 9), True), ((13, 0), True)]
)
def test_a_gpu_without_kernels_is_named_with_the_build_to_install(monkeypatch, capability, usable):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda number: "V100")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "compute_120"])
    if usable:
        assert cuda.gpu_problem() is None
    else:
        assert "2.14.1 and torchvision 0.29.1" in cuda.gpu_problem()


def test_a_slurm_job_that_was_allotted_no_gpu_takes_none(monkeypatch):
    monkeypatch.setattr(gpus, "ask_driver", lambda fact: ["GPU-1"])
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert gpus.visible_gpus() == ["GPU-1"]
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert gpus.visible_gpus() == [] and gpu_only().device.type == "cpu"


def test_jobs_spread_over_gpus_and_a_freed_seat_is_reused(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(gpus, "visible_gpus", lambda: ["0", "1"])
    given = []
    with gpus.least_busy_gpu(tmp_path, 2):
        given.append(os.environ["CUDA_VISIBLE_DEVICES"])
        for _ in range(2):
            with gpus.least_busy_gpu(tmp_path, 2):
                given.append(os.environ["CUDA_VISIBLE_DEVICES"])
                with gpus.least_busy_gpu(tmp_path, 2):
                    given.append(os.environ["CUDA_VISIBLE_DEVICES"])
    assert given == ["0", "1", "0", "1", "0"]


def test_a_run_waits_for_a_seat_at_the_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    seated = threading.Event()

    def second():
        with gpus.least_busy_gpu(tmp_path, 1):
            seated.set()

    with gpus.least_busy_gpu(tmp_path, 1):
        threading.Thread(target=second, daemon=True).start()
        assert not seated.wait(0.3)
    assert seated.wait(30)


def is_alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"


@pytest.mark.parametrize("allotted_gpus", ["0", ""])
def test_a_gpu_in_exclusive_mode_has_one_process_at_a_time(project, monkeypatch, allotted_gpus):
    def train(run, *_, **__):
        """As on such a GPU, fail while another process that has used it is alive."""
        users = {int(path.stem) for path in project.folder.glob("*.user")}
        (project.folder / f"{os.getpid()}.user").touch()
        assert not any(map(is_alive, users - {os.getpid()}))
        (project.folder / f"{run.seed}.trained").touch()

    facts = {"compute_mode": ["Exclusive_Process"], "uuid": ["0"]}
    monkeypatch.setattr(gpus, "ask_driver", facts.get)
    monkeypatch.setattr(training_jobs, "train_run", train)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("SLURM_JOB_GPUS", allotted_gpus)
    experiment = {"dataset": "fcmnist_5k", "methods": ["ERM"], "seeds": [0, 1, 2, 3]}
    project.only(s={"experiments": {"e": experiment | {"train": {"steps": 2}}}})

    plan = project.plan
    (marker,) = TrainingJobs(plan, project.results, RecordingDag(is_launch=True)).markers("s")
    training_jobs.train_job(plan, Path(marker).with_suffix(".json"), threads=4)
    assert len(list(project.folder.glob("*.trained"))) == 4
