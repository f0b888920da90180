"""The networks, their gates, and cutting."""

import copy

import pytest
import torch
import torchvision
from safetensors.torch import save_file

import sfp
from sfp.models.cut import cut, kept_channels
from sfp.models.gate import gates_of
from sfp.models.network import Network
from sfp.specs.model import ModelSpec

MODELS = [
    {"name": "mlp"},
    {"name": "convnet"},
    {"name": "convnet", "head": "pool", "norm": "group"},
    {"name": "wrn16_2"},
    {"name": "resnet18", "small_stem": True},
    pytest.param({"name": "resnet50"}, marks=pytest.mark.slow),
]


def network(**settings):
    torch.manual_seed(0)
    return Network(ModelSpec(**settings), 3, 16, 5).eval()


def images():
    return torch.rand(4, 3, 16, 16, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("settings", MODELS, ids=str)
@torch.no_grad()
def test_gates_start_as_the_identity_and_cutting_is_exact(settings):
    model = network(**settings)
    torch.testing.assert_close(model(images()), network(**settings, gates=False)(images()))
    dense = model(images())
    for gate in gates_of(model):
        torch.nn.init.normal_(gate.excite.weight, std=0.3)
    model(images())
    sfp.prune(gates_of(model), 0.5)
    assert {float(gate.mask.mean()) for gate in gates_of(model)} == {0.5}
    small = copy.deepcopy(model)
    cut(small, kept_channels(model))
    torch.testing.assert_close(small(images()), model(images()), atol=1e-4, rtol=1e-5)
    assert not torch.allclose(model(images()), dense, atol=1e-3)
    assert sum(p.numel() for p in small.parameters()) < 0.8 * sum(
        p.numel() for p in model.parameters()
    )


def test_both_memory_layouts_give_the_same_gate():
    gate, x = sfp.Gate(3), images()
    torch.nn.init.normal_(gate.excite.weight)
    torch.testing.assert_close(gate(x.contiguous(memory_format=torch.channels_last)), gate(x))
    torch.testing.assert_close(gate.response, gate(x).mean((2, 3)))


@torch.no_grad()
def test_a_pretrained_network_keeps_its_features_under_gates(tmp_path):
    source = torchvision.models.resnet18().eval()
    save_file(source.state_dict(), tmp_path / "w.safetensors")
    model = Network(
        ModelSpec(name="resnet18", pretrained="w"), 3, 16, 5, tmp_path / "w.safetensors"
    )
    model.eval().body.fc = source.fc
    normalised = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    torch.testing.assert_close(model(images()), source(normalised(images())), atol=1e-4, rtol=1e-4)
    with pytest.raises(sfp.UserError, match="is not a resnet50"):
        Network(ModelSpec(name="resnet50", pretrained="w"), 3, 16, 5, tmp_path / "w.safetensors")


@pytest.mark.parametrize("frozen", [True, False])
def test_frozen_batch_norm_keeps_its_statistics(frozen):
    model = network(freeze_bn=frozen).train()
    model(images())
    assert bool(model.body.norm1.running_mean.any()) != frozen


def test_bf16_gradients_are_right_on_a_map_of_one_pixel():
    def gradient(bf16):
        model = network(widths=[16] * 6).to(memory_format=torch.channels_last)
        with torch.autocast("cpu", enabled=bf16):
            model(images()).square().sum().backward()
        return model.body.conv6.layer.weight.grad

    wanted = gradient(False)
    assert (gradient(True) - wanted).norm() < 0.1 * wanted.norm()
