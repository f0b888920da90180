import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import sfp
from sfp.cli.commands import main
from sfp.deploy.export import costs
from sfp.models.cut import cut
from sfp.models.gate import gates_of
from sfp.models.network import Network
from sfp.specs.model import ModelSpec
from tests.helpers import run_command, small_spec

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
