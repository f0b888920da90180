import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import sfp
from sfp.cli.commands import main
from sfp.deploy.export import costs
from sfp.models.backbones import fetch_backbone
from sfp.models.cut import cut
from sfp.models.gate import gates_of
from sfp.models.network import Network
from sfp.specs.model import ModelSpec, backbone_key
from sfp.store.weights import weights_file
from tests.helpers import run_command, sfp_says, small_spec

WITHOUT_SFP = """
import sys; sys.modules["sfp"] = None
import numpy, onnxruntime, torch
images = numpy.load("images.npy")
numpy.save("pt2", torch.export.load("out/model.pt2").module()(torch.tensor(images)).detach())
numpy.save("onnx", onnxruntime.InferenceSession("out/model.onnx").run(None, {"images": images})[0])
"""


@pytest.fixture(scope="module")
def run(toy, results):
    return sfp.train_spec(small_spec("sfp_c"), toy, results)


@pytest.mark.parametrize("count", [1, 5])
def test_every_format_gives_the_masked_models_logits(run, toy, tmp_path, count):
    main(["export", str(run.folder), "--out", str(tmp_path / "out")])
    images = np.float32(sfp.load_dataset(toy).images[:count] / 255)
    np.save(tmp_path / "images.npy", images)
    run_command("python", "-c", WITHOUT_SFP, cwd=tmp_path)
    masked, small = (
        sfp.load_model(run.folder),
        sfp.load_model(tmp_path / "out" / "model.safetensors"),
    )
    wanted = masked.network(torch.tensor(images)).detach().numpy()
    found = [np.load(tmp_path / f"{name}.npy") for name in ("pt2", "onnx")]
    for logits in [*found, small.network(torch.tensor(images)).detach().numpy()]:
        assert np.abs(logits - wanted).max() < 1e-4
    assert small.network.body.conv1.out_channels == 4 and small.classes == ["a", "b", "c"]
    report = json.loads((tmp_path / "out" / "model.json").read_text())["costs"]
    assert report["exported"]["flops"] < report["dense"]["flops"] / 2


def test_a_group_norm_network_survives_the_round_trip(toy, results, tmp_path):
    run = sfp.train_spec(small_spec("sfp", model={"norm": "group"}), toy, results)
    main(["export", str(run.folder), "--out", str(tmp_path / "out"), "--no-onnx"])
    images = torch.rand(3, 3, 8, 8)
    logits = [sfp.load_model(path).network(images) for path in (run.folder, tmp_path / "out")]
    torch.testing.assert_close(*logits)


def test_half_of_resnet18s_gated_channels_are_45_percent_of_its_flops():
    dense, small = (
        Network(ModelSpec(name="resnet18", gates=gates), 3, 64, 4).eval() for gates in (False, True)
    )
    cut(small, [torch.arange(len(gate.mask) // 2) for gate in gates_of(small)])
    found = costs({"dense": dense, "small": small}, torch.zeros(1, 3, 64, 64), rounds=1)
    assert found["small"]["flops"] / found["dense"]["flops"] <= 0.55


def test_predictions_on_files_are_those_of_the_run(run, toy, tmp_path):
    held_out = run.table("predictions")
    for row in held_out["row"]:
        Image.fromarray(sfp.load_dataset(toy).images[row].transpose(1, 2, 0)).save(
            tmp_path / f"{row:03}.png"
        )
    main(["predict", str(run.folder), str(tmp_path), "--out", str(tmp_path / "p.csv")])
    table = pd.read_csv(tmp_path / "p.csv")
    assert table["predicted"].tolist() == ["abc"[label] for label in held_out["predicted"]]
    probabilities = table[["p(a)", "p(b)", "p(c)"]].to_numpy()[
        np.arange(len(table)), held_out["label"]
    ]
    assert (-np.log(probabilities)).tolist() == pytest.approx(held_out["loss"].tolist(), abs=1e-4)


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
            main(list(map(str, arguments)))
    assert (tmp_path / "mine.jpg").read_text() == "not an image"


OWN_CODE = """
import sys; sys.modules["sfp"] = None
import numpy, onnxruntime, timm, torch, torchvision, transformers
from PIL import Image
from safetensors.torch import load_file
folder, images = "out/drop_in", [Image.open(f"{n}.png") for n in range(3)]
if sys.argv[1] == "transformers":
    model, loading = transformers.AutoModelForImageClassification.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(loading.values()) and model.config.id2label[2] == "c"
    inputs = transformers.AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt")
    logits = model(inputs := inputs.pixel_values).logits
else:
    model = timm.create_model(f"local-dir:{folder}", pretrained=True)
    assert model.pretrained_cfg["label_names"] == ["a", "b", "c"]
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    if sys.argv[1] == "torchvision":
        model = torchvision.models.resnet18(num_classes=3)
    model.load_state_dict(load_file(f"{folder}/model.safetensors"), strict=True)
    logits = model.eval()(inputs := torch.stack(list(map(prepare, images))))
numpy.save("own", logits.softmax(1).detach())
if sys.argv[2:]:
    session = onnxruntime.InferenceSession(f"{folder}/model.onnx")
    served = session.run(None, {"images": inputs.numpy()})
    assert numpy.allclose(served[0], logits.detach(), atol=1e-4)
"""


def on_backbone(name, backbones, toy, results, **model):
    fetch_backbone(name, weights_file(backbone_key(name), results), backbones, False)
    train = {"steps": 12, "lr": 0.01, "evaluations": 1, "image_size": "stored", "precision": "fp32"}
    return sfp.train_spec({"model": {"backbone": name, **model}, "train": train}, toy, results)


@pytest.mark.parametrize(
    ("library", "name", "frozen", "onnx"),
    [
        ("timm", "tiny_vit", False, False),
        ("transformers", "lab/dino", True, True),
        ("torchvision", None, False, False),
    ],
)
def test_the_drop_in_gives_the_runs_answers_by_the_librarys_own_code(
    toy, results, backbones, tmp_path, library, name, frozen, onnx
):
    if name:
        run = on_backbone(name, backbones, toy, results, frozen=frozen, gates=False)
    else:
        train = {"steps": 2, "batch_size": 8, "lr": 1e-3, "evaluations": 1, "precision": "fp32"}
        spec = {"model": {"name": "resnet18", "gates": False}, "train": train}
        run = sfp.train_spec(spec, toy, results)
    said = sfp_says("export", run.folder, "--out", tmp_path / "out", *["--no-onnx"] * (not onnx))
    assert "drop_in/ loads in" in said
    files = [tmp_path / f"{n}.png" for n in range(3)]
    for file, image in zip(files, sfp.load_dataset(toy).images, strict=False):
        Image.fromarray(image.transpose(1, 2, 0)).save(file)
    run_command("python", "-c", OWN_CODE, library, *["onnx"] * onnx, cwd=tmp_path)
    wanted = sfp.load_model(run.folder).predict(files).filter(like="p(").to_numpy()
    assert np.load(tmp_path / "own.npy") == pytest.approx(wanted, abs=1e-4)
    assert np.ptp(wanted, axis=0).max() > 1e-3
    if onnx:  # moved away from its config, it must still say what it takes
        moved = (tmp_path / "out/drop_in/model.onnx").rename(tmp_path / "moved.onnx")
        sfp_says("predict", moved, *files, "--out", tmp_path / "p.csv")
        found = pd.read_csv(tmp_path / "p.csv").filter(like="p(")
        assert list(found) == ["p(a)", "p(b)", "p(c)"]
        assert found.to_numpy() == pytest.approx(wanted, abs=1e-4)


def test_no_drop_in_is_written_that_would_answer_otherwise(
    toy, results, backbones, tmp_path, monkeypatch
):
    def exported(**model):
        run = on_backbone("tiny_vit", backbones, toy, results, **model)
        said = sfp_says("export", run.folder, "--out", tmp_path / "out", "--no-onnx")
        assert not (tmp_path / "out/drop_in").exists()
        return said

    assert "train with model.gates: false" in exported(frozen=True)
    monkeypatch.setattr("sfp.deploy.drop_in._copy_head", lambda model, own: None)
    assert "other logits" in exported(frozen=True, gates=False)
