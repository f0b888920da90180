"""`sfp repair`, on invented images: a class is where a bar lies, and the tint is a shortcut."""

import shutil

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
from sfp.audit import fine_tune, repair
from sfp.core.files import read_json, write_json
from tests.audit.planted import status_of, variant
from tests.helpers import run_command, sfp_says

CLASSES = ["top", "low"]  # in the model's order
NUMBERS = np.arange(420)
LABELS = NUMBERS % 2
TINTS = np.where(NUMBERS % 7 == 0, 1 - LABELS, LABELS)
SPLITS = np.repeat(["train", "val", "test"], 140)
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
def bare(tmp_path_factory):
    """A manifest without attributes. One in seven of its images contradicts the tint."""
    folder = tmp_path_factory.mktemp("repair")
    paths = [f"{number}.png" for number in NUMBERS]
    for path, image in zip(paths, drawn(LABELS, TINTS), strict=True):
        Image.fromarray(image).save(folder / path)
    table = pd.DataFrame({"path": paths, "label": np.array(CLASSES)[LABELS], "split": SPLITS})
    table.to_csv(folder / "bare.csv", index=False)
    return folder / "bare.csv"


@pytest.fixture(scope="module")
def tinted(bare):
    return variant(bare, "tinted", attribute=np.array(["red", "green"])[TINTS])


@pytest.fixture(scope="module")
def model(bare):
    """A timm folder, of a model that has learnt the tint."""
    torch.manual_seed(0)
    stated = {"input_size": (3, 16, 16), "crop_pct": 1.0, "mean": (0.5,) * 3, "std": (0.25,) * 3}
    network = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay=stated)
    pixels = torch.tensor(drawn(LABELS[:32], tints=LABELS[:32])).permute(0, 3, 1, 2) / 255
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    for _ in range(40):
        optimizer.zero_grad()
        F.cross_entropy(network((pixels - 0.5) / 0.25), torch.tensor(LABELS[:32])).backward()
        optimizer.step()
    folder = bare.with_name("model")
    timm.models.save_for_hf(network, folder, {"label_names": CLASSES}, safe_serialization=True)
    return folder


@pytest.fixture
def repaired(tinted, offline, tmp_path):
    def repaired(model, *flags, source=tinted, out=tmp_path / "out"):
        sfp_says("repair", model, source, "--out", out, *offline, *flags)
        return read_json(out / "repair.json")

    return repaired


@pytest.fixture
def worst_group(tinted, tmp_path):
    def worst_group(model, *flags):
        sfp_says("evaluate", model, tinted, "--workers", 1, *flags, "--out", tmp_path / "s.json")
        return read_json(tmp_path / "s.json")["worst_group"]

    return worst_group


def weights(folder):
    return load_file(folder / "model.safetensors")


def assert_same_weights(one, other):
    torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=0)


@pytest.mark.slow
def test_with_nothing_to_go_on_it_asks_and_the_answers_mend_the_worst_group(
    model, bare, tinted, offline, repaired, worst_group, tmp_path
):
    out = tmp_path / "out"
    assert status_of("repair", model, bare, "--out", out, *offline) == 4
    assert sorted(path.name for path in out.iterdir()) == ["answers.csv", "questions.html"]

    sheet = pd.read_csv(out / "answers.csv")
    sheet["attribute"] = sheet["path"].map(pd.read_csv(tinted).set_index("path")["attribute"])
    sheet.to_csv(out / "answers.csv", index=False)
    facts = repaired(model, "--answers", out / "answers.csv", source=bare)
    assert facts["verdict"] == "repaired" and "from 96 answers" in facts["summary"][2]
    assert "low, probably red" in {look["name"] for look in facts["looks"]}
    assert pd.read_csv(out / "answers.csv")["attribute"].equals(sheet["attribute"])
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert worst_group(out) > 80 > 40 > worst_group(model)


def test_answers_that_say_nothing_of_the_images_change_nothing(model, bare, repaired, tmp_path):
    noise = np.random.RandomState(0).choice(["heads", "tails"], 96)
    answers = pd.read_csv(bare)[["path"]].head(96).assign(attribute=noise)
    answers.to_csv(tmp_path / "answers.csv", index=False)
    facts = repaired(model, "--answers", tmp_path / "answers.csv", source=bare)
    assert facts["summary"][0].startswith("Unchanged: the answers do not carry over")
    assert_same_weights(model, tmp_path / "out")


@pytest.mark.slow
def test_the_users_own_code_loads_a_repair_and_a_second_leaves_it(model, repaired, tmp_path):
    assert repaired(model)["summary"][0].startswith("Repaired: the worst group rose from")
    assert str(CLASSES) in run_command("python", "-c", OWN_CODE, cwd=tmp_path)
    again = repaired(tmp_path / "out", out=tmp_path / "again")
    assert again["verdict"] == "unchanged" and again["overall"]["difference"] == 0
    assert_same_weights(tmp_path / "out", tmp_path / "again")


@pytest.mark.slow
def test_test_images_teach_nothing_but_can_withdraw_a_repair(model, tinted, repaired, tmp_path):
    attributes = pd.read_csv(tinted)["attribute"].mask(SPLITS == "test", "blue")
    repaired(model, out=tmp_path / "plain")
    repaired(model, source=variant(tinted, "blue_test", attribute=attributes))
    assert_same_weights(tmp_path / "plain", tmp_path / "out")

    labels = np.array(CLASSES)[np.where(SPLITS == "test", TINTS, LABELS)]
    facts = repaired(model, source=variant(tinted, "tint_is_right", label=labels))
    assert facts["verdict"] == "unchanged" and "on the test images" in facts["summary"][0]
    assert_same_weights(model, tmp_path / "out")


@pytest.mark.slow
def test_a_stopped_repair_serves_no_other_config(model, repaired, tmp_path, monkeypatch):
    shutil.copytree(model, tmp_path / "m")
    config = read_json(model / "config.json")
    altered = config | {"pretrained_cfg": config["pretrained_cfg"] | {"std": [0.9, 0.9, 0.9]}}
    write_json(tmp_path / "m/config.json", altered)

    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(repair, "_write_candidate", stop)
        repaired(tmp_path / "m")
    assert list(tmp_path.glob(".out.training/*/runs/*/provenance.json"))

    write_json(tmp_path / "m/config.json", config)
    assert repaired(tmp_path / "m")["verdict"] == "repaired"
    repaired(tmp_path / "m", out=tmp_path / "afresh")
    assert_same_weights(tmp_path / "out", tmp_path / "afresh")


def test_a_second_repair_into_one_folder_is_refused(model, repaired, tmp_path):
    with fine_tune.locked_work_folder(tmp_path / "out") as work:
        (work / "in use").touch()
        with pytest.raises(SystemExit, match="another repair is writing"):
            repaired(model)
        assert (work / "in use").exists()


@pytest.mark.slow
def test_wrapped_half_weights_keep_their_keys_and_types(model, repaired, worst_group, tmp_path):
    state = {"loss.weight": torch.ones(2)}
    for key, tensor in weights(model).items():
        state[f"net.{key}"] = tensor.half() if tensor.is_floating_point() else tensor
    save_file(state, tmp_path / "w.safetensors")
    flags = ["--arch", "test_resnet", "--size", 16, "--crop", 1, "--mean", 0.5, "--std", 0.25]
    flags += ["--classes", *CLASSES]
    facts = repaired(tmp_path / "w.safetensors", *flags)
    assert facts["verdict"] == "repaired" and "attribute column" in facts["summary"][2]

    def forms(tensors):
        return {key: (tensor.shape, tensor.dtype) for key, tensor in tensors.items()}

    assert forms(weights(tmp_path / "out")) == forms(state)
    assert worst_group(tmp_path / "out/model.safetensors", *flags) > 80


@pytest.mark.slow
def test_a_transformers_folder_comes_back_as_one(bare, repaired, tmp_path, monkeypatch):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "patch_size": 16}
    config = transformers.ViTConfig(
        image_size=16, num_attention_heads=2, id2label=dict(enumerate(CLASSES)), **sizes
    )
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "m")
    transformers.ViTImageProcessor(size=16).save_pretrained(tmp_path / "m")
    monkeypatch.setattr(fine_tune, "RATE_WITHOUT", 1e-2)  # it starts untrained
    assert repaired(tmp_path / "m")["verdict"] == "repaired"

    old = weights(tmp_path / "m")
    new = weights(tmp_path / "out")
    assert old.keys() == new.keys() and not old["classifier.weight"].equal(new["classifier.weight"])
    classify = transformers.pipeline("image-classification", tmp_path / "out")
    assert classify(str(bare.with_name("1.png")))[0]["label"] == "low"


@pytest.mark.slow
def test_shrinking_cuts_channels_only_if_that_is_a_repair(model, repaired, worst_group, tmp_path):
    facts = repaired(model, "--shrink", 0.5)
    costs = read_json(tmp_path / "out/model.json")["costs"]
    assert costs["exported"]["flops"] < costs["dense"]["flops"]
    assert "of the dense FLOPs" in facts["summary"][3]
    assert worst_group(tmp_path / "out") > 80

    repaired(model, out=tmp_path / "mended")
    assert repaired(tmp_path / "mended", "--shrink", 0.5)["verdict"] == "unchanged"
    assert_same_weights(tmp_path / "mended", tmp_path / "out")
    assert not (tmp_path / "out/model.json").exists()


@pytest.mark.slow
def test_any_method_starts_from_the_model_and_a_run_can_be_repaired(
    model, bare, repaired, tmp_path
):
    sfp_says("pack", bare, tmp_path / "r/data/d", "--size", 16, "--workers", 1)
    start = {"start_from": str(model / "model.safetensors"), "gates": False, "freeze_bn": True}
    spec = {"model": start, "train": {"steps": 1, "lr": 1e-9, "evaluations": 1}}
    run = sfp.train_spec(spec, tmp_path / "r/data/d", tmp_path / "r")

    sfp_says("predict", model, bare.parent, "--out", tmp_path / "own.csv")
    own = pd.read_csv(tmp_path / "own.csv").set_index("path")["predicted"]
    stored = run.table("predictions")
    paths = [str(bare.with_name(path)) for path in stored["path"]]
    assert list(own[paths]) == [sorted(CLASSES)[number] for number in stored["predicted"]]

    sfp_says("export", run.folder, "--out", tmp_path / "exported", "--no-onnx")
    torch.testing.assert_close(weights(model), weights(tmp_path / "exported/drop_in"))
    assert repaired(run.folder)["verdict"] == "repaired"
    assert sfp.load_model(tmp_path / "out").classes == sorted(CLASSES)


def test_what_cannot_be_trained_or_would_be_lost_is_refused(model, repaired, tmp_path):
    for name in ("m.onnx", "p.csv"):
        (tmp_path / name).touch()
        with pytest.raises(SystemExit, match="cannot be trained"):
            repaired(tmp_path / name)
    with pytest.raises(SystemExit, match="would overwrite the input"):
        repaired(model, out=model)
    with pytest.raises(SystemExit, match="did not write"):
        repaired(model, out=tmp_path)


def test_a_class_that_could_be_harmed_unseen_is_refused(model, tinted, repaired, tmp_path):
    without_low = variant(tinted, "unmeasured", ~((SPLITS == "val") & (LABELS == 1)))
    with pytest.raises(SystemExit, match="could harm low unseen"):
        repaired(model, source=without_low)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_group_that_validation_lacks_is_named(model, tinted, repaired):
    is_dropped = (SPLITS == "val") & (LABELS == 1) & (TINTS == 0)
    facts = repaired(model, source=variant(tinted, "no_low_red", ~is_dropped))
    assert "Not measured, for want of images: low with red." in facts["summary"]
