"""`sfp export`: every format, and the drop-in, gives the trained model's answers."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import sfp
from sfp.deploy.measures import costs
from sfp.models.backbones import fetch_backbone
from sfp.models.cut import cut
from sfp.models.network import Network
from sfp.specs.model import ModelSpec, backbone_key
from sfp.store.weights import weights_file
from tests.helpers import run_command, sfp_says, small_spec

WITHOUT_SFP = """
import sys; sys.modules["sfp"] = None
import numpy, onnxruntime, torch
program = torch.export.load("out/model.pt2").module()
session = onnxruntime.InferenceSession("out/model.onnx")
for count in (1, 5):
    images = numpy.load("images.npy")[:count]
    numpy.save(f"pt2_{count}", program(torch.tensor(images)).detach())
    numpy.save(f"onnx_{count}", session.run(None, {"images": images})[0])
"""
OWN_CODE = """
import sys; sys.modules["sfp"] = None
import numpy, onnxruntime, timm, torch, torchvision, transformers
from pathlib import Path
from PIL import Image
from safetensors.torch import load_file

library = sys.argv[1]
folder = "out/drop_in"
images = [Image.open(f"{number:03}.png") for number in range(3)]
if library == "transformers":
    model, loading = transformers.AutoModelForImageClassification.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(loading.values()) and model.config.id2label[2] == "c"
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    inputs = processor(images, return_tensors="pt").pixel_values
    logits = model(inputs).logits
else:
    model = timm.create_model(f"local-dir:{folder}", pretrained=True)
    assert model.pretrained_cfg["label_names"] == ["a", "b", "c"]
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    if library == "torchvision":
        model = torchvision.models.resnet18(num_classes=3)
    model.load_state_dict(load_file(f"{folder}/model.safetensors"), strict=True)
    inputs = torch.stack([prepare(image) for image in images])
    logits = model.eval()(inputs)
numpy.save("own", logits.softmax(1).detach())
if Path(folder, "model.onnx").exists():
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    served = session.run(None, {"images": inputs.numpy()})
    assert numpy.allclose(served[0], logits.detach(), atol=1e-4)
"""


@pytest.fixture(scope="module")
def run(toy, results):
    return sfp.train_spec(small_spec("sfp_c"), toy, results)


def save_images(toy, rows, folder):
    stored = sfp.load_dataset(toy).images
    files = [folder / f"{row:03}.png" for row in rows]
    for row, file in zip(rows, files, strict=True):
        Image.fromarray(stored[row].transpose(1, 2, 0)).save(file)
    return files


def on_backbone(name, backbones, toy, results, **model):
    fetch_backbone(name, weights_file(backbone_key(name), results), backbones, may_download=False)
    train = {"steps": 12, "lr": 0.01, "evaluations": 1, "image_size": "stored", "precision": "fp32"}
    return sfp.train_spec({"model": {"backbone": name, **model}, "train": train}, toy, results)


@pytest.mark.slow
def test_every_format_gives_the_masked_models_logits(run, toy, tmp_path):
    sfp_says("export", run.folder, "--out", tmp_path / "out")
    images = np.float32(sfp.load_dataset(toy).images[:5] / 255)
    np.save(tmp_path / "images.npy", images)
    run_command("python", "-c", WITHOUT_SFP, cwd=tmp_path)

    masked = sfp.load_model(run.folder)
    small = sfp.load_model(tmp_path / "out" / "model.safetensors")
    wanted = masked.network(torch.tensor(images)).detach().numpy()
    for count in (1, 5):
        found = [np.load(tmp_path / f"{name}_{count}.npy") for name in ("pt2", "onnx")]
        found.append(small.network(torch.tensor(images[:count])).detach().numpy())
        for logits in found:
            assert np.abs(logits - wanted[:count]).max() < 1e-4
    assert small.network.body.conv1.out_channels == 4
    assert small.classes == ["a", "b", "c"]
    report = json.loads((tmp_path / "out" / "model.json").read_text())["costs"]
    assert report["exported"]["flops"] < report["dense"]["flops"] / 2


def test_a_group_norm_network_survives_the_round_trip(toy, results, tmp_path):
    run = sfp.train_spec(small_spec("sfp", model={"norm": "group"}), toy, results)
    sfp_says("export", run.folder, "--out", tmp_path / "out", "--no-onnx")
    images = torch.rand(3, 3, 8, 8)
    logits = [sfp.load_model(path).network(images) for path in (run.folder, tmp_path / "out")]
    torch.testing.assert_close(*logits)


def test_half_of_resnet18s_gated_channels_are_45_percent_of_its_flops():
    dense = Network(ModelSpec(name="resnet18", gates=False), 3, 64, 4).eval()
    small = Network(ModelSpec(name="resnet18"), 3, 64, 4).eval()
    cut(small, [torch.arange(len(gate.mask) // 2) for gate in small.gates])
    found = costs({"dense": dense, "small": small}, torch.zeros(1, 3, 64, 64), rounds=1)
    assert found["small"]["flops"] / found["dense"]["flops"] <= 0.55


def test_predictions_on_files_are_those_of_the_run(run, toy, tmp_path):
    held_out = run.table("predictions")
    save_images(toy, held_out["row"], tmp_path)
    sfp_says("predict", run.folder, tmp_path, "--out", tmp_path / "p.csv")
    table = pd.read_csv(tmp_path / "p.csv")
    assert table["predicted"].tolist() == ["abc"[label] for label in held_out["predicted"]]
    probabilities = table[["p(a)", "p(b)", "p(c)"]].to_numpy()
    losses = -np.log(probabilities[np.arange(len(table)), held_out["label"]])
    assert losses.tolist() == pytest.approx(held_out["loss"].tolist(), abs=1e-4)


def test_bad_input_gives_a_message_and_loses_nothing(run, tmp_path):
    (tmp_path / "mine.jpg").write_text("not an image")
    torch.save({}, tmp_path / "model.pt")
    for arguments, message in (
        (["export", tmp_path], "not a finished run"),
        (["export", run.folder, "--out", tmp_path], "Choose another"),
        (["predict", tmp_path / "model.pt", tmp_path / "mine.jpg"], "can run code"),
        (["predict", run.folder, tmp_path / "mine.jpg"], "mine.jpg: not an image"),
        (["predict", run.folder, tmp_path, "--out", tmp_path / "mine.jpg"], "names an image"),
    ):
        with pytest.raises(SystemExit, match=message):
            sfp_says(*arguments)
    assert (tmp_path / "mine.jpg").read_text() == "not an image"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "name", "frozen", "flags"),
    [
        ("timm", "tiny_vit", False, ["--no-onnx"]),
        ("transformers", "lab/dino", True, []),
        ("torchvision", None, False, ["--no-onnx"]),
    ],
)
def test_the_drop_in_gives_the_runs_answers_by_the_librarys_own_code(
    toy, results, backbones, tmp_path, library, name, frozen, flags
):
    if name:
        run = on_backbone(name, backbones, toy, results, frozen=frozen, gates=False)
    else:
        train = {"steps": 2, "batch_size": 8, "lr": 1e-3, "evaluations": 1, "precision": "fp32"}
        spec = {"model": {"name": "resnet18", "gates": False}, "train": train}
        run = sfp.train_spec(spec, toy, results)
    assert "drop_in/ loads in" in sfp_says("export", run.folder, "--out", tmp_path / "out", *flags)

    files = save_images(toy, range(3), tmp_path)
    run_command("python", "-c", OWN_CODE, library, cwd=tmp_path)
    wanted = sfp.load_model(run.folder).predict(files).filter(like="p(").to_numpy()
    assert np.load(tmp_path / "own.npy") == pytest.approx(wanted, abs=1e-4)
    assert np.ptp(wanted, axis=0).max() > 1e-3
    if "--no-onnx" not in flags:  # moved away from its config, it must still say what it takes
        moved = (tmp_path / "out/drop_in/model.onnx").rename(tmp_path / "moved.onnx")
        sfp_says("predict", moved, *files, "--out", tmp_path / "p.csv")
        found = pd.read_csv(tmp_path / "p.csv").filter(like="p(")
        assert list(found) == ["p(a)", "p(b)", "p(c)"]
        assert found.to_numpy() == pytest.approx(wanted, abs=1e-4)


@pytest.mark.slow
def test_no_drop_in_is_written_that_would_answer_otherwise(
    toy, results, backbones, tmp_path, monkeypatch
):
    def exported(**model):
        run = on_backbone("tiny_vit", backbones, toy, results, **model)
        said = sfp_says("export", run.folder, "--out", tmp_path / "out", "--no-onnx")
        assert not (tmp_path / "out/drop_in").exists()
        return said

    assert "train with model.gates: false" in exported(frozen=True)
    monkeypatch.setattr("sfp.deploy.drop_in._copy_head", lambda model, theirs: None)
    assert "other logits" in exported(frozen=True, gates=False)
