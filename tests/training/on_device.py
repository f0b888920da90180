"""Checks that take a device. test_cuda.py runs them."""

import contextlib
import itertools
import re

import numpy as np
import pytest
import torch

import sfp
from sfp.devices.hardware import Hardware
from sfp.doctor import device, methods, timing
from sfp.methods.base.task import Task
from sfp.training.runner import get_weights
from tests import miniatures
from tests.helpers import OBJECTIVES, ROOT, STRUCTURES, sfp_says, small_spec, trainer_for

IS_REAL = torch.cuda.is_available()
CPU = Hardware(torch.device("cpu"), bf16=False)
if IS_REAL:
    GPU = Hardware.detect("fp32")
else:
    from tests.training import simulated_device

    GPU = Hardware(simulated_device.DEVICE, bf16=False)
METHODS = [(name, "erm") for name in STRUCTURES] + [("sfp_c", name) for name in OBJECTIVES][1:]


@pytest.fixture(autouse=True)
def on_the_device(monkeypatch):
    monkeypatch.setattr(Hardware, "detect", lambda *_: GPU)


def on_the_cpu(spec, data, results):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Hardware, "detect", lambda *_: CPU)
        return sfp.train_spec(spec, data, results / "cpu")


def assert_alike(run, other):
    """The simulated device shares the CPU's arithmetic and random numbers. A real one does not."""
    assert run.provenance["device"] == GPU.name != other.provenance["device"]
    assert not run.diverged
    if not IS_REAL:
        torch.testing.assert_close(run.weights(), other.weights(), rtol=0, atol=0)


@contextlib.contextmanager
def no_waiting():
    """Fail if anything in the block makes the CPU wait for the device."""
    if IS_REAL:
        torch.cuda.set_sync_debug_mode("error")
    else:
        simulated_device.waits.clear()
    try:
        yield
    finally:
        if IS_REAL:
            torch.cuda.set_sync_debug_mode("default")
    if not IS_REAL and simulated_device.waits:
        raise RuntimeError(f"called a synchronizing operation: {simulated_device.waits}")


@pytest.mark.parametrize(("structure", "objective"), METHODS)
def test_a_method_trains_never_waits_and_resumes(toy, results, structure, objective):
    spec = small_spec(structure, objective, train={"augment": "domainbed", "evaluations": 1})
    assert_alike(sfp.train_spec(spec, toy, results), on_the_cpu(spec, toy, results))
    first = trainer_for(spec, toy, results)
    if first.structure.solved:
        return
    steps = first.steps()
    next(steps)  # which copies the rows of many batches to the device
    with no_waiting():
        list(itertools.islice(steps, 6))
    state = {key: value.to("cpu", copy=True).contiguous() for key, value in first.state().items()}
    rest = torch.stack(list(steps)).cpu()
    second = trainer_for(spec, toy, results)
    second.restore(state, 7)
    torch.testing.assert_close(torch.stack(list(second.steps())).cpu(), rest)


@pytest.mark.parametrize("rank", ["shortcut", "random"])
def test_a_ranking_never_waits(toy, results, rank):
    steps = trainer_for(small_spec("sfp_update", structure={"rank": rank}), toy, results).steps()
    next(steps)
    with no_waiting():
        assert len(list(steps)) == 11


def plug_ins_of_the_manual(folder):
    """Save each of its Python examples, and yield a spec for each class in them."""
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("own-method", "plugins"))
    roles = {"sfp.Objective": "objective", "sfp.Structure": "structure"}
    options = {"gamma": 2, "weight": 0.1, "probe_steps": 3, "power": 1, "alpha": 1, "lr": 0.01}
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", manual, re.S | re.M)):
        file = folder / f"plugin{number}.py"
        file.write_text(code)
        for name, base in re.findall(r"^class (\w+)\((.+)\)", code, re.M):
            role = roles.get(base, "model")
            own = {"width": 8} if role == "model" else options
            if name != "Probe":  # a stage of another
                yield small_spec() | {role: {"file": str(file), "cls": name, "options": own}}


def test_every_plug_in_of_the_manual(toy, tmp_path):
    specs = list(plug_ins_of_the_manual(tmp_path))
    assert len(specs) == 7
    for spec in specs:
        assert_alike(sfp.train_spec(spec, toy, tmp_path), on_the_cpu(spec, toy, tmp_path))


def test_streamed_images_train_the_same_weights(toy, results, tmp_path, monkeypatch):
    resident = sfp.train_spec(small_spec(), toy, results)
    monkeypatch.setattr(Hardware, "room_for_data", lambda self: 0)
    torch.testing.assert_close(
        sfp.train_spec(small_spec(), toy, tmp_path).weights(), resident.weights()
    )


def test_features_and_a_head(toy, backbones, tmp_path):
    for folder in (tmp_path, tmp_path / "cpu"):
        get_weights(
            "backbone-tiny_vit", folder / "weights/backbone-tiny_vit.safetensors", backbones, False
        )
    spec = small_spec() | {"model": {"backbone": "tiny_vit", "frozen": True}}
    run = sfp.train_spec(spec, toy, tmp_path)
    other = on_the_cpu(spec, toy, tmp_path)
    found, wanted = (np.load(next(each.results.glob("features/*/*.npy"))) for each in (run, other))
    assert run.provenance["device"] == GPU.name and np.allclose(found, wanted, atol=1e-3)


def test_a_run_loads_on_the_cpu_and_predicts_alike_on_the_device(
    toy, results, tmp_path, monkeypatch
):
    run = sfp.train_spec(small_spec(), toy, results)
    miniatures.save({"a.jpg": miniatures.picture(1)}, tmp_path)
    model = sfp.load_model(run.folder)
    devices = []
    assert model.network.mean.device.type == "cpu"
    wanted = model.predict([tmp_path / "a.jpg"])["p(a)"][0]
    with torch.nn.modules.module.register_module_forward_pre_hook(
        lambda _, given: devices.append(given[0].device)
    ):
        found = sfp_says("predict", run.folder, tmp_path / "a.jpg").splitlines()[1].split(",")[2]
    assert float(found) == pytest.approx(wanted, abs=1e-3) and devices[-1] == GPU.device


def test_the_doctor(project, monkeypatch):
    monkeypatch.setattr(timing, "TIMING_SECONDS", 0.1)
    monkeypatch.setattr(methods, "built_in_methods", lambda: {"ERM": {}})
    found = list(device.check_device(project.plan, "example", project.results))
    assert any("agrees with the CPU" in each.text for each in found)
    assert all(each.level == "ok" for each in found)


def test_a_dropped_move_to_the_device_is_caught(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(Task, "on_device", lambda self, values: torch.tensor(values))
    with pytest.raises(RuntimeError, match="device"):
        sfp.train_spec(small_spec(), toy, tmp_path)


def test_a_dropped_move_to_the_cpu_is_caught(toy, tmp_path, monkeypatch):
    def logits(self, model, rows):
        return torch.cat([each for _, each in self.passes(model, rows)])

    monkeypatch.setattr(Task, "logits", logits)
    with pytest.raises((RuntimeError, TypeError), match="numpy"):
        sfp.train_spec(small_spec("jtt"), toy, tmp_path)


def test_a_wait_is_caught():
    value = torch.ones(1, device=GPU.device)
    with pytest.raises(RuntimeError, match="synchronizing"), no_waiting():
        float(value)
