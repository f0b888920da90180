"""The CUDA path: on fake tensors everywhere, and for real where there is a GPU."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import sfp
from sfp.data.batches import loader, transforms
from sfp.methods.base.objective import as_module
from sfp.models.gate import gates_of
from sfp.models.network import Network
from sfp.specs.model import ModelSpec
from sfp.specs.parts import kind_of
from sfp.training.hardware import Hardware
from tests.helpers import OBJECTIVES, STRUCTURES, small_spec, trainer_for

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="a CPU-only torch")
@pytest.mark.parametrize("model", ["mlp", "convnet", "wrn16_2"])
def test_the_forward_pass_stays_on_a_fake_gpu(model):
    """Fake tensors refuse mixed devices and any read of a value. Backward needs a driver."""
    with FakeTensorMode(), torch.device("cuda"), torch.no_grad():
        network = Network(ModelSpec(name=model), 3, 8, 3)
        images, labels = (
            torch.zeros(6, 3, 12, 12, dtype=torch.uint8),
            torch.zeros(6, dtype=torch.long),
        )
        settings = [sfp.RunSpec(**small_spec("dense", name)).objective for name in OBJECTIVES]
        objectives = [as_module(kind_of(each))(each, [3, 3]) for each in settings]
        with torch.device("cpu"):  # so that a tensor made without a device is caught
            logits = network(transforms.augmented(images, 8, jitter=True))
            losses = [objective(logits, labels, labels, 9) for objective in objectives]
            losses.append(sfp.sfp_penalty(gates_of(network), logits, labels))
            losses.append(sfp.contrast_penalty(gates_of(network), labels, labels == 0))
            sfp.prune(gates_of(network), 0.5)
    assert {loss.device.type for loss in losses} == {"cuda"}


@pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
@pytest.mark.parametrize("objective", ["dro", "irm", "vrex"])
@pytest.mark.parametrize("structure", [name for name in STRUCTURES if name != "afr"])
def test_whole_steps_stay_on_their_device_and_read_nothing_back(
    toy, results, monkeypatch, structure, objective
):
    """The meta device holds no values, so a step that waited for one would fail. AFR has none."""
    spec = small_spec(structure, objective, train={"augment": "domainbed", "steps": 6})
    for stage in sfp.RunSpec(**spec).parents.values():
        sfp.train_spec(stage, toy, results)
    monkeypatch.setattr("sfp.training.loop.FUSED", False)  # torch has no fused optimiser for it
    trainer = trainer_for(spec, toy, results, Hardware(torch.device("meta"), False))
    assert {loss.device.type for loss in trainer.steps()} == {"meta"}


@needs_gpu
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_on_a_gpu_a_run_learns_and_repeats(toy, tmp_path, monkeypatch, structure, streamed):
    monkeypatch.setattr(loader, "RESIDENT_SHARE_OF_GPU", 0 if streamed else 0.1)
    spec = small_spec(structure, "dro", train={"steps": 60, "precision": "auto"})
    first, second = (sfp.train_spec(spec, toy, tmp_path / name) for name in "ab")
    assert first.provenance["device"] == torch.cuda.get_device_name(0)
    assert first.provenance["score"] > 60
    torch.testing.assert_close(first.weights(), second.weights())


@needs_gpu
def test_on_a_gpu_a_restored_trainer_goes_on_alike(toy, results):
    spec = small_spec("sparse", "irm", train={"optimizer": "adam", "lr": 0.01, "augment": "crop"})
    first = trainer_for(spec, toy, results)
    steps = first.steps()
    for _ in range(7):
        next(steps)
    state = {key: value.to("cpu", copy=True).contiguous() for key, value in first.state().items()}
    rest = torch.stack(list(steps))
    second = trainer_for(spec, toy, results)
    second.restore(state, 7)
    torch.testing.assert_close(torch.stack(list(second.steps())), rest)
