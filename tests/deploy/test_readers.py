"""Other people's models and prediction files. A class is a shade of grey."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import save_file

import sfp
from tests.helpers import sfp_says, small_spec

GREYS = {"tin": 60, "ash": 130, "fog": 200}  # in the models' order, which is not alphabetical
PATHS = [f"images/{name}/{10 * k + n}.png" for k, name in enumerate(GREYS) for n in range(8)]
TRUTH = np.arange(24) // 8
GUESSES = np.where(np.arange(24) % 4 == 3, (TRUTH + 1) % 3, TRUTH)  # 75% are right
NAMES = np.array(list(GREYS))


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for n, path in enumerate(map(Path, PATHS)):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30), (GREYS[path.parent.name] + n % 8,) * 3).save(path)


def scored(model, *flags):
    sfp_says("evaluate", model, "images", *flags, "--workers", 1, "--out", "scores.json")
    return json.loads(Path("scores.json").read_text())


@torch.no_grad()
def fit_head(network, head, mean, std, size):
    """To the nearest of the three greys, as they look after this normalisation."""
    greys = torch.tensor([*GREYS.values()]).view(3, 1, 1, 1).expand(3, 3, size, size)
    mean, std = (torch.tensor(each).view(-1, 1, 1) for each in (mean, std))
    seen = []
    with head.register_forward_pre_hook(lambda _, given: seen.append(given[0].double())):
        network.eval()(((greys + 3.5) / 255 - mean) / std)
    centre = seen[0].mean(0)
    centred = seen[0] - centre
    weight = centred / centred.square().sum()
    bias = -(weight * centred).sum(1) / 2 - weight @ centre
    head.load_state_dict({"weight": weight, "bias": bias})
    return network


def write_onnx(scale, shape=("n", 3, 12, 20), kind=onnx.TensorProto.FLOAT, **metadata):
    """It takes pixels from 0 to `scale`. Its first output is the class's number."""
    centres = (np.array([*GREYS.values()], np.float32) + 3.5) * scale / 255
    make = onnx.helper
    nodes = [
        make.make_node("Cast", ["x"], ["floats"], to=onnx.TensorProto.FLOAT),
        make.make_node("Flatten", ["floats"], ["flat"]),
        make.make_node("ReduceMean", ["flat"], ["grey"], axes=[1]),
        make.make_node("Gemm", ["grey", "weight", "bias"], ["logits"]),
        make.make_node("ArgMax", ["logits"], ["label"], axis=1),
    ]
    values = {"weight": centres[None], "bias": -(centres**2) / 2}
    outputs = [("label", onnx.TensorProto.INT64), ("logits", onnx.TensorProto.FLOAT)]
    graph = make.make_graph(
        nodes,
        "greys",
        [make.make_tensor_value_info("x", kind, shape)],
        [make.make_tensor_value_info(*each, None) for each in outputs],
        [onnx.numpy_helper.from_array(value, name) for name, value in values.items()],
    )
    model = make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 17)])
    make.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    onnx.save(model, "m.onnx")


def test_a_timm_folder_says_how_it_is_fed_and_a_flag_wins():
    torch.manual_seed(0)
    stated = {"mean": (0.9,) * 3, "std": (0.1,) * 3, "input_size": (3, 32, 32)}
    network = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=stated)
    fit_head(network, network.fc, stated["mean"], stated["std"], 32)
    timm.models.save_for_hf(network, "m", {"label_names": [*GREYS]}, safe_serialization=True)
    facts = scored("m")
    assert facts["accuracy"] == 100 and "config.json: classes tin, ash, fog" in facts["settings"][0]
    assert scored("m", "--mean", 0.1)["accuracy"] < 70


def test_a_transformers_folder_gives_its_own_librarys_probabilities():
    torch.manual_seed(0)
    sizes = {"hidden_sizes": [8, 8], "depths": [1, 1], "embedding_size": 8}
    config = transformers.ResNetConfig(**sizes, id2label=dict(enumerate(GREYS)))
    network = transformers.ResNetForImageClassification(config).eval()
    processor = transformers.ConvNextImageProcessor(size={"shortest_edge": 16}, image_mean=0.2)
    for part in (network, processor):
        part.save_pretrained("m")
    Image.fromarray(np.random.RandomState(0).randint(256, size=(30, 50, 3), dtype=np.uint8)).save(
        "x.png"
    )
    sfp_says("predict", "m", "x.png", "--out", "p.csv")
    wanted = network(**processor(Image.open("x.png"), return_tensors="pt")).logits.softmax(1)[0]
    found = pd.read_csv("p.csv")[[f"p({name})" for name in GREYS]].iloc[0]
    assert found.tolist() == pytest.approx(wanted.tolist(), abs=1e-5)


def test_wrapped_weights_with_a_dropout_head_and_a_loss_and_classes_in_a_file():
    torch.manual_seed(0)
    network = torchvision.models.resnet18(num_classes=3)
    fit_head(network, network.fc, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 32)
    network.fc = torch.nn.Sequential(torch.nn.Dropout(), network.fc)
    state = network.state_dict(prefix="net.module._orig_mod.") | {"loss.weight": torch.ones(3)}
    save_file(state, "w.safetensors")
    Path("classes.txt").write_text("\r\n".join(GREYS), "utf-8-sig")
    flags = ["--architecture", "resnet18", "--input-size", 32, "--classes", "classes.txt"]
    assert scored("w.safetensors", *flags)["accuracy"] == 100
    Path("classes.txt").write_text("[tin")
    with pytest.raises(SystemExit, match="no JSON list"):
        scored("w.safetensors", *flags)


def test_onnx_bytes_and_metadata_are_followed():
    write_onnx(255, ("n", 12, 20, 3), onnx.TensorProto.UINT8, names=dict(enumerate(GREYS)))
    assert scored("m.onnx")["accuracy"] == 100


def test_a_better_usual_scale_is_named_and_never_taken():
    write_onnx(1)
    facts = scored("m.onnx", "--classes", *GREYS)
    assert facts["accuracy"] < 75 and "an assumption" in facts["settings"][-1]
    assert "With 0 to 1 (--mean 0 --std 1)" in facts["warnings"][0]
    assert scored("m.onnx", "--classes", *GREYS, "--mean", 0, "--std", 1)["accuracy"] == 100


def test_our_own_onnx_needs_nothing_beside_it():
    sfp_says("pack", "images", "data/d", "--size", 8, "--workers", 1)
    run = sfp.train_spec(small_spec(train={"steps": 40}), "data/d", ".")
    sfp_says("export", run.folder, "--out", "exported")
    shutil.copy("exported/model.onnx", "moved.onnx")
    assert scored("moved.onnx")["by"] == scored(run.folder)["by"]
    assert scored("moved.onnx")["accuracy"] > 90


STEMS, SORTED = [Path(path).stem for path in PATHS], np.argsort(np.argsort(NAMES))
TABLES = {
    "kaggle": {"id": STEMS, "label": NAMES[GUESSES]},
    "numbers": {"image_path": PATHS, "y_true": TRUTH, "y_pred": GUESSES},
    "each class": {"id": STEMS} | {k: 0.1 + 0.7 * (n == GUESSES) for n, k in enumerate(GREYS)},
    "logits": {"file": PATHS} | {f"logit_{k}": 9 * (n == GUESSES) - 4 for n, k in enumerate(GREYS)},
    "top-k": {"filename": PATHS, "index_0": SORTED[GUESSES], "index_1": 0, "prob_0": 0.6},
    "a blank": {"path": PATHS, "pred": NAMES[GUESSES], "conf": ["", *[0.5] * 23]},
    "an index": {"index": range(24), "path": PATHS, "pred": SORTED[GUESSES], "conf": 0.5},
    "a class that no image has": {"path": PATHS, "dew": np.where(GUESSES == TRUTH, -3.5, 9.5)}
    | {k: 9 * (n == TRUTH) - 4.5 for n, k in enumerate(GREYS)},
}


@pytest.mark.parametrize("name", TABLES)
def test_prediction_files(name):
    pd.DataFrame(TABLES[name]).to_csv("p.csv", index=False)
    assert scored("p.csv")["accuracy"] == 75
    sfp_says("evaluate", "p.csv", "images", "--out", "each.csv")
    blanks = {"kaggle": 24, "numbers": 24, "a blank": 1}.get(name, 0)
    assert pd.read_csv("each.csv")["confidence"].isna().sum() == blanks


def test_the_truth_and_another_splits_rows_are_not_scored():
    for columns, message in (
        ({"label": NAMES[TRUTH]}, "has the true labels"),
        ({"target": TRUTH, "output": GUESSES}, "has the true labels"),
        ({"ground_truth": NAMES[GUESSES]}, "no column of predictions"),
        ({"prediction": "[0.9, 0.1, 0.0]"}, "lists of scores"),
    ):
        pd.DataFrame({"path": PATHS} | columns).to_csv("p.csv", index=False)
        with pytest.raises(SystemExit, match=message):
            scored("p.csv")
    shutil.copytree("images", "test")
    paths = [path.replace("images", "train") for path in PATHS]
    pd.DataFrame({"path": paths, "predicted": NAMES[TRUTH]}).to_csv("p.csv", index=False)
    with pytest.raises(SystemExit, match="is of another image"):
        sfp_says("evaluate", "p.csv", "test")


def test_a_class_without_attributes_can_be_the_worst_and_training_images_are_named():
    table = pd.DataFrame({"path": PATHS, "label": NAMES[TRUTH], "pred": NAMES[TRUTH.clip(0, 1)]})
    table = table.assign(attribute=np.where(TRUTH < 2, "a", ""), split=["train", "test"] * 12)
    table.to_csv("all.csv", index=False)
    said = sfp_says("evaluate", "all.csv", "all.csv")
    assert "fog, 0.0%" in said.splitlines()[1] and "includes training images" in said


def test_a_missed_threshold_exits_with_3_and_the_figures_are_still_written():
    guesses = np.where(np.arange(24) < 4, 1, TRUTH)
    pd.DataFrame({"path": PATHS, "predicted": NAMES[guesses]}).to_csv("p.csv", index=False)
    assert scored("p.csv", "--min-accuracy", 83, "--min-worst-group", 50)["worst_group"] == 50
    with pytest.raises(SystemExit) as stop:
        scored("p.csv", "--min-worst-group", 51)
    assert stop.value.code == 3
    assert json.loads(Path("scores.json").read_text())["missed"] == ["worst_group"]
