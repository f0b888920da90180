"""Other people's models: each is used whole and fed rightly, or else refused."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from scipy.special import expit
from torch import nn

import sfp
from sfp.data.listing import File
from sfp.deploy.readers.class_names import classes_from_flag
from sfp.deploy.readers.model import Model
from sfp.deploy.readers.settings import Settings
from sfp.deploy.readers.trained import Trained
from sfp.deploy.readers.weights import match_weights
from tests.deploy.greys import (
    CENTRES,
    GREYS,
    IMAGENET,
    PATHS,
    fit_head,
    images,  # noqa: F401
    nearest_grey,
    nearest_of,
    refusal,
    scored,
    write_onnx,
)
from tests.helpers import sfp_says, small_spec

CLASSES = ("--classes", *GREYS)
UNSCALED = ("--mean", 0, "--std", 1)
TINY_RESNET = ("--architecture", "test_resnet", "--input-size", 32, *UNSCALED)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def predicted(model, *arguments):
    sfp_says("predict", model, *arguments, "--out", "p.csv")
    return pd.read_csv("p.csv")


def tiny_resnet(channels=3, classes=3):
    return timm.create_model("test_resnet", in_chans=channels, num_classes=classes).eval()


def save_transformers(processor=None, **changes):
    """Save a tiny ResNet in the folder m, and return it with its processor."""
    sizes = {"hidden_sizes": [8, 8], "depths": [1, 1], "embedding_size": 8}
    config = transformers.ResNetConfig(**sizes, id2label=dict(enumerate(GREYS)), **changes)
    network = transformers.ResNetForImageClassification(config).eval()
    processor = processor or transformers.ConvNextImageProcessor(
        size={"shortest_edge": 16}, image_mean=0.2
    )
    network.save_pretrained("m")
    processor.save_pretrained("m")
    return network, processor


def noise_image():
    pixels = np.random.RandomState(0).randint(256, size=(30, 50, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("x.png")
    return Image.open("x.png")


def test_a_timm_folder_says_how_it_is_fed_and_a_flag_wins():
    scale = {"mean": (0.9,) * 3, "std": (0.1,) * 3}
    stated = scale | {"input_size": (3, 32, 32)}
    network = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay=stated)
    fit_head(network, network.fc, **scale)
    timm.models.save_for_hf(network, "m", {"label_names": [*GREYS]}, safe_serialization=True)
    facts = scored("m")
    assert facts["accuracy"] == 100
    assert "config.json: classes tin, ash, fog" in facts["settings"][0]
    assert scored("m", "--mean", 0.1)["accuracy"] < 70


@pytest.mark.parametrize("problem", [None, "multi_label_classification"])
def test_a_transformers_folder_gives_its_own_librarys_probabilities(problem):
    network, processor = save_transformers(problem_type=problem)
    logits = network(**processor(noise_image(), return_tensors="pt")).logits[0]
    wanted = logits.sigmoid() if problem else logits.softmax(0)
    found = predicted("m", "x.png")[[f"p({name})" for name in GREYS]].iloc[0]
    assert found.tolist() == pytest.approx(wanted.tolist(), abs=1e-5)


def test_a_transformers_model_of_one_channel_is_given_grey():
    grey = transformers.ViTImageProcessor(size=16, image_mean=[0.5], image_std=[0.5])
    network, processor = save_transformers(grey, num_channels=1)
    logits = network(**processor(noise_image().convert("L"), return_tensors="pt")).logits[0]
    found = predicted("m", "x.png").filter(like="p(").iloc[0]
    assert found.tolist() == pytest.approx(logits.softmax(0).tolist(), abs=1e-5)


def test_wrapped_weights_with_a_dropout_head_and_a_loss_and_classes_in_a_file():
    network = tiny_resnet()
    fit_head(network, network.fc, (0, 0, 0), (1, 1, 1))
    network.fc = nn.Sequential(nn.Dropout(), network.fc)
    state = network.state_dict(prefix="net.module._orig_mod.") | {"loss.weight": torch.ones(3)}
    save_file(state, "w.safetensors")
    Path("classes.txt").write_text("\r\n".join(GREYS), "utf-8-sig")
    facts = scored("w.safetensors", *TINY_RESNET, "--classes", "classes.txt")
    assert facts["accuracy"] == 100
    assert "only for training: loss.weight" in " ".join(facts["settings"])


def test_a_layer_that_is_itself_called_module_is_found():
    network = nn.ModuleDict({"block": nn.ModuleDict({"module": nn.Linear(2, 2)})})
    for prefix in ("", "module."):
        match = match_weights(network.state_dict(prefix=prefix), network, Path("w"))
        assert match.stored_names["block.module.weight"] == f"{prefix}block.module.weight"
        assert match.misfits == match.unused == []


@pytest.mark.parametrize(
    "extra",
    [
        "to_rgb.weight",
        "temperature",
        "net.aux1.weight",
        "net.fc.lora_A.weight",
        "loss.weight",  # a matrix, as ArcFace's classifier is
        "module.net.fc.weight",
    ],
)
def test_a_tensor_that_would_be_dropped_is_named(extra):
    state = tiny_resnet().state_dict(prefix="net.")
    save_file(state | {extra: torch.ones_like(state["net.fc.weight"])}, "w.safetensors")
    said = refusal("w.safetensors", *TINY_RESNET)
    assert extra.removeprefix("module.") in said and "--network" in said


def test_a_transformers_folder_is_refused_unless_all_of_it_is_used():
    save_transformers()
    save_file({"weight": torch.ones(3)}, "m/head.safetensors")
    assert "also holds head.safetensors" in refusal("m")
    assert scored("m/model.safetensors")["images"] == 24

    Path("m/head.safetensors").rename("m/adapter_model.safetensors")
    Path("m/adapter_config.json").write_text("{}")
    for path in ("m", "m/model.safetensors", "m/adapter_model.safetensors"):
        assert "merge_and_unload" in refusal(path)

    for path in Path("m").glob("adapter*"):
        path.unlink()
    state = load_file("m/model.safetensors") | {"neck.weight": torch.ones(3)}
    save_file(state, "m/model.safetensors", {"format": "pt"})
    assert "neck.weight" in refusal("m")


OWN_NETWORK = """
import timm
from torch import nn

def build():
    return nn.Sequential(nn.Conv2d(1, 3, 1), timm.create_model("test_resnet", num_classes=3))
"""


def test_any_network_can_come_from_a_function():
    network = nn.Sequential(nn.Conv2d(1, 3, 1), tiny_resnet())
    fit_head(network, network[1].fc, (0,), (1,))
    save_file(network.state_dict(), "w.safetensors")
    Path("mine.py").write_text(OWN_NETWORK)
    flags = ["--input-size", 32, *UNSCALED, *CLASSES]
    assert scored("w.safetensors", "--network", "mine.py:build", *flags)["accuracy"] == 100
    assert "no function make" in refusal("w.safetensors", "--network", "mine.py:make")


def test_a_run_that_dropped_a_layer_opens_but_is_trained_no_further():
    save_file(tiny_resnet().state_dict() | {"scale": torch.ones(1)}, "w.safetensors")
    network = Trained(3, 32, 3, path="w.safetensors", architecture="test_resnet")
    assert network.eval()(torch.zeros(2, 3, 32, 32)).shape == (2, 3)
    with pytest.raises(sfp.UserError, match="scale"):
        network.train()(torch.zeros(2, 3, 32, 32))


@pytest.mark.parametrize("name", ["test_resnet", "shufflenet_v2_x0_5"])
def test_a_network_of_one_channel_is_given_grey(name):
    if name == "test_resnet":
        network = tiny_resnet(channels=1)
    else:
        network = torchvision.models.get_model(name, num_classes=3).eval()
        network.conv1[0] = nn.Conv2d(1, 24, 3, 2, 1, bias=False)
    fit_head(network, network.fc, (0,), (1,))
    save_file(network.state_dict(), "w.safetensors")
    flags = ["--architecture", name, "--input-size", 32, *UNSCALED, *CLASSES]
    assert scored("w.safetensors", *flags)["accuracy"] == 100


@pytest.mark.slow
def test_googlenets_transform_input_can_be_given():
    network = torchvision.models.googlenet(transform_input=True, init_weights=False)
    network.fc = nn.Linear(1024, 3)  # the auxiliary heads keep their 1,000 outputs
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    fit_head(network, network.fc, **IMAGENET)
    save_file(network.state_dict(), "w.safetensors")
    flags = ["--architecture", "googlenet", "--input-size", 32, *CLASSES, "--transform-input"]
    found = predicted("w.safetensors", PATHS[0], *flags).filter(like="p(").iloc[0]
    pixels = torchvision.transforms.Normalize(**IMAGENET)(torch.full((1, 3, 32, 32), 60 / 255))
    assert found.tolist() == pytest.approx(network(pixels).softmax(1)[0].tolist(), abs=1e-4)


@pytest.mark.parametrize("name", ["best.pth.tar", "checkpoint", "m.safetensors", "m.onnx", "p.csv"])
def test_a_pickle_of_any_name_is_refused_as_one(name):
    torch.save({"epoch": 1}, name)
    assert "a pickle can run code" in refusal(name)
    Path(name).write_bytes(pickle.dumps({"epoch": 1}))
    assert "a pickle can run code" in refusal(name)


def test_a_single_logit_is_one_whatever_its_neighbours():
    network = tiny_resnet(classes=1)
    network.fc.load_state_dict({"weight": 0 * network.fc.weight, "bias": torch.tensor([0.3])})
    timm.models.save_for_hf(network, "m", {"label_names": ["tin"]}, safe_serialization=True)
    table = predicted("m", PATHS[0])
    assert table.iloc[0, 1:].to_dict() == pytest.approx(
        {"predicted": "tin", "p(not tin)": expit(-0.3), "p(tin)": expit(0.3)}, abs=1e-5
    )
    assert "has one output" in refusal("m")
    shutil.rmtree("images/fog")
    by_class = {row["label"]: row["accuracy"] for row in scored("m")["by"]["class"]}
    assert by_class == {"ash": 0, "tin": 100}


@pytest.mark.parametrize("last", ["Identity", "Sigmoid"])
def test_an_onnx_graph_says_what_its_one_score_is(last):
    write_onnx(np.zeros((3, 1)), [0.3], last)
    assert predicted("m.onnx", PATHS[0])["p(1)"][0] == pytest.approx(expit(0.3), abs=1e-5)


def test_one_score_of_an_unknown_kind_needs_a_flag():
    write_onnx(np.zeros((3, 1)), [0.3], "Tanh")
    with pytest.raises(SystemExit, match="--scores logits"):
        predicted("m.onnx", PATHS[0])
    assert predicted("m.onnx", PATHS[0], "--scores", "logits")["predicted"][0] == 1


def test_sigmoids_are_given_no_softmax():
    write_onnx(np.zeros((3, 2)), [2, 1], "Sigmoid")
    found = predicted("m.onnx", PATHS[0]).filter(like="p(").iloc[0]
    assert found.tolist() == pytest.approx(expit([2, 1]), abs=1e-5)


def test_a_graph_that_mixes_its_batch_sees_each_image_alone():
    write_onnx(*nearest_grey(1), "LpNormalization")
    alone = predicted("m.onnx", PATHS[0], *UNSCALED)
    together = predicted("m.onnx", PATHS[0], PATHS[-1], *UNSCALED)
    pd.testing.assert_frame_equal(alone, together[:1])


def test_onnx_bytes_and_metadata_are_followed():
    names = dict(enumerate(GREYS))
    write_onnx(*nearest_grey(255), shape=(5, 12, 20, 3), kind="UINT8", names=names)
    assert scored("m.onnx")["accuracy"] == 100


def test_a_better_usual_scale_is_named_and_never_taken():
    write_onnx(*nearest_grey(1))
    said = refusal("m.onnx", *CLASSES)
    assert "For 0 to 1, add --mean 0 --std 1" in said
    assert scored("m.onnx", *CLASSES, *UNSCALED)["accuracy"] == 100
    confirming = said.rpartition("To confirm the assumption, add ")[2].split()
    assert scored("m.onnx", *CLASSES, *confirming)["accuracy"] < 75


def test_a_better_scale_and_order_are_found_together():
    write_onnx(*nearest_grey(255))
    assert "--mean 0 --std 0.00392157 --classes tin ash fog" in refusal("m.onnx")


def test_keras_scale_is_named_and_its_mean_in_bytes_is_converted():
    mean = (103.939, 116.779, 123.68)
    write_onnx(*nearest_of(CENTRES[:, None] - mean), "Softmax")
    assert "--bgr --mean 0.407604 0.457957 0.48502" in refusal("m.onnx", *CLASSES)
    said = refusal("m.onnx", *CLASSES, "--mean", *mean, "--std", 1)
    converted = said.rpartition("give ")[2].split()
    assert scored("m.onnx", *CLASSES, "--bgr", *converted)["accuracy"] == 100


@pytest.mark.parametrize(
    "text",
    [
        '["b", "[a]", "c (d)"]',
        '{"2": "c (d)", "0": "b", "1": "[a]"}',
        '{"[a]": 1, "b": 0, "c (d)": 2}',
        "{'[a]': 1, 'b': 0, 'c (d)': 2}",
        "b\n[a]\nc (d)\n\n",
    ],
)
def test_a_file_of_classes_in_each_usual_form(text):
    Path("classes").write_text(text)
    assert classes_from_flag(["classes"]) == ["b", "[a]", "c (d)"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("c.txt", "Class\ncat\ndog", "a heading"),
        ("c.txt", "cat\ndog\ncat", "twice"),
        ("c.json", '["cat"', "no JSON list"),
        ("c.json", '{"cat": 1, "dog": 2}', "from 0 on"),
        ("c.json", '{"0": ["n01", "cat"], "1": ["n02", "dog"]}', "from 0 on"),
    ],
)
def test_an_unclear_file_of_classes_is_refused(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(sfp.UserError, match=cause):
        classes_from_flag([name])


def test_a_processor_that_settings_cannot_imitate_is_run_or_refused():
    _, processor = save_transformers(transformers.MobileViTImageProcessor(size=20, crop_size=16))
    own = np.asarray(processor(noise_image()).pixel_values[0])
    model = Model(Path("m"), Settings({}))
    np.testing.assert_array_equal(model.preparation()(File(Path(), "x.png")), own)
    assert "--bgr" in refusal("m", "--input-size", 24)
    with pytest.raises(sfp.UserError, match="neither train"):
        Model(Path("m"), Settings({}), to_train=True)
    whole = {"size": 16, "crop": 0.8, "mean": [0], "std": [1], "bgr": True}
    stated = Model(Path("m"), Settings(whole), to_train=True).preparation()
    np.testing.assert_allclose(stated(File(Path(), "x.png")), own, atol=0.02)


def train_on_greys():
    sfp_says("pack", "images", "results/data/d", "--size", 8, "--workers", 1)
    return sfp.train_spec(small_spec(train={"steps": 40}), "results/data/d")


@pytest.mark.slow
def test_our_own_onnx_needs_nothing_beside_it():
    run = train_on_greys()
    sfp_says("export", run.folder, "--out", "exported")
    shutil.copy("exported/model.onnx", "moved.onnx")
    assert scored("moved.onnx")["by"] == scored(run.folder)["by"]
    assert scored("moved.onnx")["accuracy"] > 90


@pytest.mark.slow
def test_a_run_or_its_export_passes_no_gate_on_the_images_that_trained_it():
    run = train_on_greys()
    sfp_says("export", run.folder, "--out", "exported", "--no-onnx")
    trained_on = (sfp.load_dataset("results/data/d").index["split"] == "train").sum()
    for model in (run.folder, "exported"):
        assert f"trained on {trained_on} of these" in scored(model)["warnings"][-1]
        with pytest.raises(SystemExit) as stop:
            scored(model, "--min-accuracy", 50)
        assert stop.value.code == 4

    for path in PATHS:  # other images under the same names
        Image.open(path).point(lambda level: level + 9).save(path)
    assert scored(run.folder, "--min-accuracy", 50)["too_little_evidence"] == []
