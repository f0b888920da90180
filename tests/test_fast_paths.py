"""Each fast path against the plain operations that it stands for."""

import copy
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import sfp
from sfp.models.gate import gates_of
from sfp.models.layers import GlobalPool, GroupNorm
from tests.helpers import small_spec, trainer_for

TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 0.05}


def feature_map(*shape, dtype=torch.float32):
    torch.manual_seed(0)
    return torch.randn(shape).relu().to(dtype).contiguous(memory_format=torch.channels_last)


def values_and_gradients(module, x, read=lambda module, output: [output]):
    x = x.clone().requires_grad_()
    values = read(module, module(x))
    random = partial(torch.rand, generator=torch.Generator().manual_seed(1))
    loss = sum((value * random(value.shape)).sum() for value in values)
    leaves = [x, *module.parameters(), *module.buffers()]
    return [*values, *torch.autograd.grad(loss, leaves)]


def assert_alike(found, wanted, dtype):
    for one, other in zip(found, wanted, strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        assert (one - other).norm() <= TOLERANCE[dtype] * other.norm()


def gate_pair(channels):
    plain = sfp.Gate(channels)
    nn.init.normal_(plain.excite.weight)
    plain.mask[1::3] = 0
    plain.mask.requires_grad_()
    fused = copy.deepcopy(plain)
    fused.fused = fused.expects_rms = True
    return plain, fused


@pytest.mark.parametrize("dtype", TOLERANCE)
@given(
    shape=st.tuples(
        st.integers(1, 5), st.sampled_from([3, 16, 40]), st.integers(1, 6), st.integers(1, 6)
    ),
    used=st.sets(st.sampled_from(["output", "saliency", "response", "rms"]), min_size=1),
)
def test_the_fused_gate_has_the_plain_ones_values_and_gradients(dtype, shape, used):
    def read(gate, output):
        return [gate.rms() if name == "rms" else getattr(gate, name) for name in sorted(used)]

    x = feature_map(*shape, dtype=dtype)
    plain, fused = gate_pair(shape[1])
    wanted, found = (values_and_gradients(gate, x, read) for gate in (plain, fused))
    assert "FusedGate" in fused.output.grad_fn.name()
    assert_alike(found, wanted, dtype)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_a_silent_sample_gets_no_gradient_from_its_norm(dtype):
    x = feature_map(2, 4, 3, 3, dtype=dtype)
    x[0] = 0
    rms, gradient, *_ = values_and_gradients(gate_pair(4)[1], x, lambda gate, _: [gate.rms()])
    assert rms[0] == 0 and not gradient[0].any() and gradient[1].any()


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("channels", [16, 128])
def test_layers_equal_torchs_and_keep_the_layout(dtype, channels):
    x = feature_map(3, channels, 5, 4, dtype=dtype)
    for ours, torchs in (
        (GroupNorm(8, channels), nn.GroupNorm(8, channels)),
        (GlobalPool(), nn.AdaptiveAvgPool2d(1)),
    ):
        found = values_and_gradients(ours, x)
        assert_alike(found, values_and_gradients(torchs, x), dtype)
        assert found[0].is_contiguous(memory_format=torch.channels_last)


def test_built_in_structures_fuse_and_a_users_can_take_second_derivatives(toy, tmp_path):
    trainer = trainer_for(small_spec("sfp"), toy, tmp_path)
    next(trainer.steps())
    assert all("FusedGate" in gate.rms().grad_fn.name() for gate in gates_of(trainer.model))

    (tmp_path / "mine.py").write_text(
        "import sfp, torch\n"
        "class Flat(sfp.Structure):\n"
        "    def penalty(self, logits, batch, step):\n"
        "        weight = self.network.body.conv1.weight\n"
        "        (slope,) = torch.autograd.grad(logits.std(), weight, create_graph=True)\n"
        "        return slope.square().sum()\n"
    )
    mine = {"structure": {"file": str(tmp_path / "mine.py"), "cls": "Flat"}}
    flat, dense = (sfp.train_spec(small_spec() | each, toy, tmp_path) for each in (mine, {}))
    moved = flat.weights()["body.conv1.weight"] - dense.weights()["body.conv1.weight"]
    assert moved.abs().max() > 1e-3


@pytest.mark.parametrize("structure", ["sfp", "sfp_c"])
def test_a_compiled_network_trains_like_an_eager_one(toy, results, monkeypatch, structure):
    """This backend traces both passes as the real one does, but needs no C++ compiler."""
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    eager, compiled = (
        list(trainer_for(small_spec(structure, train={"compile": flag}), toy, results).steps())
        for flag in (False, True)
    )
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=0)
