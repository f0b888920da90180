"""`sfp repair`, on invented images: a class is where a bar lies, and the tint is a shortcut."""

import json

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import sfp
from sfp.audit import repair
from tests.helpers import run_command, sfp_says

CLASSES = ["top", "low"]  # in the model's order
OWN_CODE = """
import sys; sys.modules["sfp"] = None
import timm, torch
from safetensors.torch import load_file
model = timm.create_model("test_resnet", num_classes=2)
model.load_state_dict(load_file("out/model.safetensors"), strict=True)
print(timm.create_model("local-dir:out", pretrained=True).pretrained_cfg["label_names"])
"""


def drawn(labels, tints):
    images = np.random.RandomState(0).randint(50, size=(len(labels), 16, 16, 3))
    for image, label, tint in zip(images, labels, tints, strict=True):
        image[..., tint] += 120
        image[2 + 8 * label : 6 + 8 * label] += 60
    return images.astype(np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A model that has learnt the tint, which one in seven of these images contradicts."""
    folder, labels = tmp_path_factory.mktemp("repair"), np.arange(420) % 2
    tints = np.where(np.arange(420) % 7 == 0, 1 - labels, labels)
    table = pd.DataFrame({"path": [f"{n}.png" for n in range(420)], "tint": tints})
    table["label"] = np.array(CLASSES)[labels]
    table["split"] = np.repeat(["train", "val", "test"], 140)
    for path, image in zip(table["path"], drawn(labels, tints), strict=True):
        Image.fromarray(image).save(folder / path)
    table.to_csv(folder / "list.csv", index=False)

    torch.manual_seed(0)
    stated = {"input_size": (3, 16, 16), "crop_pct": 1.0, "mean": (0.5,) * 3, "std": (0.25,) * 3}
    network = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay=stated)
    inputs = torch.tensor(drawn(labels[:32], labels[:32])).permute(0, 3, 1, 2) / 255 * 4 - 2
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(40):
        optimizer.zero_grad()
        F.cross_entropy(network(inputs), torch.tensor(labels[:32])).backward()
        optimizer.step()
    timm.models.save_for_hf(network, folder / "m", {"label_names": CLASSES}, None, True)
    return folder


@pytest.fixture
def repaired(folder, backbones, tmp_path):
    def repaired(model, *flags, out=tmp_path / "out"):
        common = ["--backbone", "tiny_vit", "--data-dir", backbones, "--workers", 1]
        sfp_says("repair", model, folder / "list.csv", "--out", out, *common, *flags)
        return json.loads((out / "repair.json").read_text())

    return repaired


def worst_group(model, folder, *flags):
    out = folder / "scores.json"
    source = [folder / "list.csv", "--attribute-column", "tint", "--workers", 1]
    sfp_says("evaluate", model, *source, *flags, "--out", out)
    return json.loads(out.read_text())["worst_group"]


def test_found_groups_mend_the_worst_and_the_users_own_code_loads_it(folder, repaired, tmp_path):
    facts = repaired(folder / "m")
    assert facts["verdict"] == "repaired" and "Weak heads found the groups" in facts["summary"][1]
    assert worst_group(tmp_path / "out", folder) > 80 > 40 > worst_group(folder / "m", folder)
    assert str(CLASSES) in run_command("python", "-c", OWN_CODE, cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out"]

    again = repaired(tmp_path / "out", out=tmp_path / "again")
    weights = [load_file(tmp_path / name / "model.safetensors") for name in ("out", "again")]
    assert again["verdict"] == "unchanged"
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_wrapped_half_weights_keep_their_keys_and_types(folder, repaired, tmp_path):
    state = load_file(folder / "m/model.safetensors")
    state = {f"net.{k}": v.half() if v.is_floating_point() else v for k, v in state.items()}
    save_file(state := state | {"loss.weight": torch.ones(2)}, tmp_path / "w.safetensors")
    flags = ["--arch", "test_resnet", "--size", 16, "--crop", 1, "--mean", 0.5, "--std", 0.25]
    flags += ["--classes", *CLASSES]
    facts = repaired(tmp_path / "w.safetensors", *flags, "--attribute-column", "tint")
    assert facts["verdict"] == "repaired" and "attribute column" in facts["summary"][1]
    new = load_file(tmp_path / "out/model.safetensors")
    assert {k: (v.shape, v.dtype) for k, v in new.items()} == {
        k: (v.shape, v.dtype) for k, v in state.items()
    }
    assert worst_group(tmp_path / "out/model.safetensors", folder, *flags) > 80


def test_a_transformers_folder_comes_back_as_one(folder, repaired, tmp_path, monkeypatch):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "patch_size": 16}
    config = transformers.ViTConfig(
        image_size=16, num_attention_heads=2, id2label=dict(enumerate(CLASSES)), **sizes
    )
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "m")
    monkeypatch.setattr(repair, "RATES", {False: 1e-2})  # it starts untrained
    transformers.ViTImageProcessor(size=16).save_pretrained(tmp_path / "m")
    assert repaired(tmp_path / "m", "--attribute-column", "tint")["verdict"] == "repaired"
    old, new = (load_file(tmp_path / name / "model.safetensors") for name in ("m", "out"))
    assert old.keys() == new.keys() and not old["classifier.weight"].equal(new["classifier.weight"])
    assert (
        transformers.pipeline("image-classification", tmp_path / "out")(str(folder / "1.png"))[0][
            "label"
        ]
        == "low"
    )


def test_shrinking_cuts_channels_and_says_what_is_left(folder, repaired, tmp_path):
    facts = repaired(folder / "m", "--shrink", 0.5, "--attribute-column", "tint")
    costs = json.loads((tmp_path / "out/model.json").read_text())["costs"]
    assert costs["exported"]["flops"] < costs["dense"]["flops"]
    assert "of the dense FLOPs" in facts["summary"][3]
    assert worst_group(tmp_path / "out", folder) > 80


def test_any_method_starts_from_the_model_and_a_run_can_be_repaired(folder, repaired, tmp_path):
    sfp_says("pack", folder / "list.csv", tmp_path / "r/data/d", "--size", 16, "--workers", 1)
    model = {"start_from": str(folder / "m/model.safetensors"), "gates": False, "freeze_bn": True}
    spec = {"model": model, "train": {"steps": 1, "lr": 1e-9, "evaluations": 1}}
    run = sfp.train_spec(spec, tmp_path / "r/data/d", tmp_path / "r")
    sfp_says("evaluate", folder / "m", folder / "list.csv", "--out", tmp_path / "e.csv")
    own, stored = pd.read_csv(tmp_path / "e.csv").set_index("path"), run.table("predictions")
    assert list(own["predicted"][stored["path"]]) == [
        sorted(CLASSES)[n] for n in stored["predicted"]
    ]
    sfp_says("export", run.folder, "--out", tmp_path / "exported", "--no-onnx")
    weights = [
        load_file(x / "model.safetensors") for x in (folder / "m", tmp_path / "exported/drop_in")
    ]
    torch.testing.assert_close(*weights)
    assert repaired(run.folder, "--attribute-column", "tint")["verdict"] == "repaired"
    assert sfp.load_model(tmp_path / "out").classes == sorted(CLASSES)


def test_what_cannot_be_trained_or_would_be_lost_is_refused(folder, repaired, tmp_path):
    for name in ("m.onnx", "p.csv"):
        (tmp_path / name).touch()
        with pytest.raises(SystemExit, match="cannot be trained"):
            repaired(tmp_path / name)
    with pytest.raises(SystemExit, match="would overwrite the input"):
        repaired(folder / "m", out=folder / "m")
    with pytest.raises(SystemExit, match="did not write"):
        repaired(folder / "m", out=tmp_path)


def sure_of(answers, sureness=0.9):
    return np.where(np.eye(2, dtype=bool)[np.asarray(answers, int)], sureness, 1 - sureness)


VAL = pd.DataFrame({"label": 0, "attribute": [0] * 15 + [1] * 5, "unit": range(20)})
OLD = sure_of(np.arange(20) >= 16)  # wrong on four of the five in the small group


def test_a_gain_by_hand():
    """Groups of 15 and 5 weigh 15/20 and 5/10, so an image of the second is 8 points.

    The old model is right on 68% of that weight, and does best when 68% sure. Its Brier scores are
    then 2 x 0.32^2 and 2 x 0.68^2, which differ by 0.72, and the new model's are 0.
    """
    error = 0.08 * 0.72 * np.sqrt(0.8**2 + 4 * 0.2**2)
    found = repair.gain(OLD, sure_of([0] * 20), VAL)
    assert found == pytest.approx({"accuracy": 32, "evidence": 2 * 0.32 * 0.68 / error}, rel=1e-3)


def test_more_caution_alone_is_no_evidence():
    found = repair.gain(OLD, sure_of(np.arange(20) >= 16, 0.7), VAL)
    assert found["accuracy"] == 0 and abs(found["evidence"]) < 0.1


def test_one_lucky_image_in_a_group_of_its_own_is_no_evidence():
    val = VAL.assign(attribute=[0] * 19 + [1])
    assert repair.gain(sure_of(np.arange(20) == 19), sure_of([0] * 20), val)["evidence"] < 1.64


def test_copies_add_no_evidence():
    val, wrong = pd.DataFrame({"label": 0, "attribute": 0, "unit": range(200)}), np.arange(200) < 20
    models = sure_of(wrong), sure_of(wrong & (np.arange(200) < 12))
    twice = repair.gain(*(np.tile(x, (2, 1)) for x in models), pd.concat([val] * 2).reset_index())
    assert twice == pytest.approx(repair.gain(*models, val), rel=1e-3)
