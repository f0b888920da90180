"""A run that is stopped, damaged or started twice ends as if nothing had happened."""

import errno
import os
import threading

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors.numpy import save_file

import sfp
from sfp.core.errors import describe
from sfp.core.files import write_json
from sfp.planning.status import state_of
from sfp.store.freshness import provenance_of, result_digest, run_folder
from sfp.training import checkpoint, pace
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
    """Train until the checkpoint of this step is written, and return the run's folder."""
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
    """Finish the run, compare it with one trained in one go, and return its log."""
    train_run(spec, results)
    train_run(spec, results / "whole", results / "data" / "toy")
    resumed = sfp.load_run(run_folder(spec, results))
    whole = sfp.load_run(run_folder(spec, results / "whole"))
    assert resumed.provenance["result"] == whole.provenance["result"]
    assert resumed.provenance["selected_step"] == whole.provenance["selected_step"]
    return (resumed.folder / "train.log").read_text()


@pytest.mark.slow
def test_kill_9_at_random_moments_changes_no_result():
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
    folder = stop_at(7, spec, tmp_path, monkeypatch)
    sync = os.fsync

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


def test_out_of_gpu_memory_names_the_setting(spec, tmp_path, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr("sfp.training.loop.Trainer.steps", fail)
    with pytest.raises(sfp.UserError, match=r"train.batch_size \(now 24\)"):
        train_run(spec, tmp_path)
    assert "train.batch_size" in state_of(spec, tmp_path)[1]


def test_an_operation_with_no_deterministic_form_is_named(spec, tmp_path, monkeypatch):
    def fail(*_):
        raise RuntimeError(
            "upsample_bicubic2d_backward does not have a deterministic implementation"
        )

    monkeypatch.setattr("sfp.training.loop.Trainer.steps", fail)
    with pytest.raises(sfp.UserError, match=r"upsample_bicubic2d_backward.*compute.deterministic"):
        train_run(spec, tmp_path)


def test_by_default_a_large_checkpoint_is_written_less_often(spec, tmp_path, monkeypatch):
    saved = []
    monkeypatch.setattr(checkpoint, "save", lambda folder, tensors, facts: saved.append(facts))
    monkeypatch.setattr(pace, "LEAST_SECONDS", 0)
    monkeypatch.setattr(pace, "BYTES_PER_SECOND", 1)
    train_run(spec, tmp_path)
    assert not saved
    monkeypatch.setattr(pace, "BYTES_PER_SECOND", float("inf"))
    train_run(spec.replace(seed=1), tmp_path)
    assert saved[0]["step"] == 1
