import errno
import json
import os
import threading
from functools import partial

import numpy as np
import psutil
import pytest
import torch
from filelock import FileLock
from safetensors.numpy import save_file

import sfp
from sfp.cli import training_jobs
from sfp.core.errors import PermanentError, describe
from sfp.core.files import write_json
from sfp.devices import cuda, gpus, hardware
from sfp.planning.status import state_of
from sfp.store.freshness import provenance_of, result_digest, run_folder
from sfp.training import checkpoint
from sfp.training.runner import train_run
from tests.helpers import ROOT, run_command, small_spec, toy_index, write_toy


class Stopped(BaseException):
    """Like a kill, this is not recorded as a failure."""


@pytest.fixture
def spec(tmp_path):
    write_toy(tmp_path / "data" / "toy")
    train = {"optimizer": "adam", "lr": 0.03, "augment": "crop"}
    return sfp.RunSpec(
        **small_spec("sfp", "dro", data="toy", selection="val_accuracy", train=train)
    )


def stop_at(step, spec, results, monkeypatch):
    save = checkpoint.save

    def save_then_stop(folder, tensors, facts):
        save(folder, tensors, facts)
        if facts["step"] == step:
            raise Stopped

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(checkpoint, "save", save_then_stop)
        train_run(spec, results, checkpoint_seconds=0)
    return run_folder(spec, results)


def finishes_as_if_uninterrupted(spec, results):
    train_run(spec, results)
    train_run(spec, results / "whole", results / "data" / "toy")
    resumed, whole = (
        sfp.load_run(run_folder(spec, folder)) for folder in (results, results / "whole")
    )
    assert resumed.provenance["result"] == whole.provenance["result"]
    assert resumed.provenance["selected_step"] == whole.provenance["selected_step"]
    return (resumed.folder / "train.log").read_text()


def test_kill_9_at_random_moments_changes_no_result(tmp_path):
    output = run_command("python", "-m", "benchmarks.faults", "--kills", "14", cwd=ROOT)
    assert "every result equals the uninterrupted one" in output


@pytest.mark.parametrize("step", [1, 4, 9, 11])
def test_a_run_resumes_exactly_and_keeps_its_log(spec, tmp_path, monkeypatch, step):
    stop_at(step, spec, tmp_path, monkeypatch)
    assert state_of(spec, tmp_path)[1].startswith("killed after step")
    log = finishes_as_if_uninterrupted(spec, tmp_path)
    assert log.count("started on") == 2 and f"resumed at step {step}" in log
    assert state_of(spec, tmp_path) == ("done", "")


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[:100], lambda raw: raw[:-1] + b"!", lambda raw: b""]
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(spec, tmp_path, monkeypatch, damage):
    path = stop_at(7, spec, tmp_path, monkeypatch) / "checkpoint.bin"
    path.write_bytes(damage(path.read_bytes()))
    log = finishes_as_if_uninterrupted(spec, tmp_path)
    assert "is damaged" in log and "resumed at step 6" in log


def test_a_checkpoint_or_result_from_other_data_is_not_used(spec, tmp_path, monkeypatch):
    stop_at(7, spec, tmp_path, monkeypatch)
    write_toy(tmp_path / "data" / "toy", toy_index(seed=1))
    log = finishes_as_if_uninterrupted(spec, tmp_path)
    assert "other data or parents" in log and "resumed" not in log
    write_toy(tmp_path / "data" / "toy", toy_index(seed=2))
    assert state_of(spec, tmp_path) == ("pending", "")
    assert finishes_as_if_uninterrupted(spec, tmp_path).count("done in") == 2


def test_a_checkpoint_from_another_parent_is_not_used(spec, tmp_path, monkeypatch):
    child = sfp.RunSpec(**small_spec("jtt", data="toy"))
    train_run(child.parents["errors"], tmp_path)
    folder = stop_at(7, child, tmp_path, monkeypatch)
    parent = run_folder(child.parents["errors"], tmp_path)
    save_file({"wrong": np.ones(168, bool)}, parent / "outputs.safetensors")
    write_json(
        parent / "provenance.json", provenance_of(parent) | {"result": result_digest(parent)}
    )
    train_run(child, tmp_path)
    assert "other data or parents" in (folder / "train.log").read_text()


def test_a_full_disk_gives_a_clear_error_and_damages_nothing(spec, tmp_path, monkeypatch):
    folder, sync = stop_at(7, spec, tmp_path, monkeypatch), os.fsync

    def no_room_for_checkpoints(descriptor):
        if os.fstat(descriptor).st_size > 5000:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError) as caught:
        patch.setattr(os, "fsync", no_room_for_checkpoints)
        train_run(spec, tmp_path, checkpoint_seconds=0)
    assert f"no room to write {folder}/checkpoint.bin" in describe(caught.value)
    state, detail = state_of(spec, tmp_path)
    assert state == "failed" and "no room" in detail and "train.log" in detail
    assert "resumed at step 7" in finishes_as_if_uninterrupted(spec, tmp_path)


def test_a_second_trainer_waits_for_the_lock(spec, tmp_path, monkeypatch):
    folder = stop_at(3, spec, tmp_path, monkeypatch)
    second = threading.Thread(target=train_run, args=(spec, tmp_path))
    with FileLock(folder / "lock"):
        second.start()
        second.join(1)
        assert second.is_alive() and (folder / "train.log").read_text().count("started") == 1
        assert state_of(spec, tmp_path) == ("running", "step 1/12")
    second.join()
    assert state_of(spec, tmp_path)[0] == "done"


GPU_ONLY = partial(hardware.Hardware.detect, allow_cpu=False)


def test_a_promised_gpu_that_is_missing_is_an_error(spec, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(sfp.UserError, match="allow_cpu"):
        train_run(spec, tmp_path, find_hardware=GPU_ONLY)
    train_run(spec, tmp_path)
    assert state_of(spec, tmp_path)[0] == "done"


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


@pytest.mark.parametrize("name", ["history.csv", "model.safetensors"])
def test_a_cut_file_is_noticed_and_the_run_is_retrained(spec, tmp_path, name):
    train_run(spec, tmp_path)
    path = run_folder(spec, tmp_path) / name
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.rindex(b"\n", 0, -1) + 1])
    assert state_of(spec, tmp_path)[1].startswith("damaged")
    with pytest.raises(sfp.UserError, match="is damaged"):
        sfp.load_model(path.parent)
    train_run(spec, tmp_path)
    assert path.read_bytes() == whole


def test_a_run_at_chance_is_flagged(spec, tmp_path):
    dead = spec.replace(train=spec.train.replace(lr=1e-12), selection="last")
    train_run(dead, tmp_path)
    assert state_of(dead, tmp_path) == ("done", "collapsed: at chance")


def test_out_of_gpu_memory_names_the_setting_and_is_not_retried(spec, tmp_path, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("sfp.training.loop.Trainer.steps", fail)
    with pytest.raises(PermanentError, match=r"train.batch_size \(now 24\)"):
        train_run(spec, tmp_path)
    assert "train.batch_size" in state_of(spec, tmp_path)[1]


@pytest.mark.parametrize(
    ("capability", "usable"), [((7, 0), False), ((6, 0), False), ((8, 9), True), ((13, 0), True)]
)
def test_a_gpu_without_kernels_is_named_with_the_build_to_install(monkeypatch, capability, usable):
    facts = {
        "is_available": True,
        "get_device_capability": capability,
        "get_device_name": "V100",
        "get_arch_list": ["sm_75", "sm_86", "compute_120"],
    }
    for name, value in facts.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    assert (
        cuda.gpu_problem() is None
        if usable
        else "2.14.1 and torchvision 0.29.1" in cuda.gpu_problem()
    )


def test_a_failed_cuda_start_outside_slurm_is_not_silent(spec, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(cuda, "ask_driver", lambda fact: ["535.104.05"])
    with pytest.raises(sfp.UserError, match=r"too new for driver 535.*cu126"):
        train_run(spec, tmp_path, find_hardware=GPU_ONLY)


def test_a_slurm_job_that_was_allotted_no_gpu_takes_none(monkeypatch):
    monkeypatch.setattr(gpus, "ask_driver", lambda fact: ["GPU-1"])
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert gpus.visible_gpus() == ["GPU-1"]
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert gpus.visible_gpus() == [] and GPU_ONLY("fp32").device.type == "cpu"


@pytest.mark.parametrize("allotted", [True, False])
def test_a_gpu_in_exclusive_mode_has_one_process_at_a_time(project, monkeypatch, allotted):
    """As on such a GPU, a run fails while another process that has used it is alive."""

    def train(run, *_):
        users = [int(path.stem) for path in project.folder.glob("*.user")]
        (project.folder / f"{os.getpid()}.user").touch()
        assert all(
            not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie"
            for pid in users
            if pid != os.getpid()
        )
        (project.folder / f"{run.seed}.trained").touch()

    monkeypatch.setattr(
        gpus, "ask_driver", lambda fact: ["Exclusive_Process" if "mode" in fact else "0"]
    )
    monkeypatch.setattr(training_jobs, "train_run", train)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("SLURM_JOB_GPUS", "0" * allotted)
    training_jobs.train(project.plan, "4", json.dumps([small_spec(seed=n) for n in range(4)]))
    assert len(list(project.folder.glob("*.trained"))) == 4


def test_an_operation_with_no_deterministic_form_is_named(spec, tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError(
            "upsample_bicubic2d_backward does not have a deterministic implementation"
        )

    monkeypatch.setattr("sfp.training.loop.Trainer.steps", fail)
    with pytest.raises(PermanentError, match=r"upsample_bicubic2d_backward.*compute.deterministic"):
        train_run(spec, tmp_path)
