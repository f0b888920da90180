"""Images whose class is a shade of grey, and models that tell the shades apart."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from tests.helpers import sfp_says

GREYS = {"tin": 60, "ash": 130, "fog": 200}  # in the models' order, which is not alphabetical
NAMES = np.array(list(GREYS))
TRUTH = np.arange(24) // 8
PATHS = [f"images/{NAMES[label]}/{number}.png" for number, label in enumerate(TRUTH)]
CENTRES = np.array([*GREYS.values()], np.float32) + 3.5  # of each class's eight levels
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    """Work in a new folder, which has eight flat images of each class."""
    monkeypatch.chdir(tmp_path)
    for number, path in enumerate(map(Path, PATHS)):
        path.parent.mkdir(parents=True, exist_ok=True)
        level = GREYS[path.parent.name] + number % 8
        Image.new("RGB", (40, 30), (level, level, level)).save(path)


def scored(model, *flags, source="images"):
    sfp_says("evaluate", model, source, *flags, "--workers", 1, "--out", "scores.json")
    return json.loads(Path("scores.json").read_text())


def refusal(model, *flags, source="images"):
    with pytest.raises(SystemExit, match=r"^error: ") as stop:
        scored(model, *flags, source=source)
    return stop.value.code


@torch.no_grad()
def fit_head(network, head, mean, std, size=32):
    """Set a linear layer to choose the nearest grey, as they look after this normalisation."""
    greys = torch.tensor(CENTRES / 255).view(3, 1, 1, 1).expand(3, len(mean), size, size)
    inputs = (greys - torch.tensor(mean).view(-1, 1, 1)) / torch.tensor(std).view(-1, 1, 1)
    seen = []
    with head.register_forward_pre_hook(lambda _, given: seen.append(given[0].double())):
        network.eval()(inputs)
    centre = seen[0].mean(0)
    centred = seen[0] - centre
    weight = centred / centred.square().sum()
    bias = -(weight * centred).sum(1) / 2 - weight @ centre
    head.load_state_dict({"weight": weight, "bias": bias})
    return network


def write_onnx(weight, bias, last="Identity", shape=("n", 3, 12, 20), kind="FLOAT", **metadata):
    """Write m.onnx: a linear layer on the mean colour, and then the operation `last`.

    Its first output is the class's number, and its second the scores.
    """
    make = onnx.helper
    sides = [2, 3] if shape[1] in (1, 3) else [1, 2]
    options = {"axis": 0} if last == "LpNormalization" else {}  # which then mixes the images
    nodes = [
        make.make_node("Cast", ["x"], ["floats"], to=onnx.TensorProto.FLOAT),
        make.make_node("ReduceMean", ["floats"], ["colour"], axes=sides, keepdims=0),
        make.make_node("Gemm", ["colour", "weight", "bias"], ["logits"]),
        make.make_node(last, ["logits"], ["scores"], **options),
        make.make_node("ArgMax", ["logits"], ["label"], axis=1),
    ]
    inputs = [make.make_tensor_value_info("x", getattr(onnx.TensorProto, kind), shape)]
    outputs = [
        make.make_tensor_value_info("label", onnx.TensorProto.INT64, None),
        make.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, None),
    ]
    values = [
        onnx.numpy_helper.from_array(np.float32(weight), "weight"),
        onnx.numpy_helper.from_array(np.float32(bias), "bias"),
    ]
    graph = make.make_graph(nodes, "greys", inputs, outputs, values)
    model = make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 17)])
    make.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, "m.onnx")


def nearest_of(centres):
    """Return the weight and bias that choose the nearest of some colours, one in each row."""
    return centres.T, -np.square(centres).sum(1) / 2


def nearest_grey(white):
    """Return the weight and bias for pixels from 0 to `white`."""
    return nearest_of(np.tile(CENTRES[:, None] * white / 255, 3))
