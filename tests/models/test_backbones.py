"""timm and Hugging Face models, whole and frozen, with tiny random weights."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from PIL import Image

import sfp
from sfp.devices.hardware import Hardware
from sfp.models.backbones import build_backbone, fetch_backbone, prunable_sites
from sfp.models.preparation import Processor
from sfp.specs.model import backbone_key
from sfp.store.freshness import features_folder
from sfp.store.weights import is_stale, read_backbone, weights_file
from sfp.training import features
from tests.helpers import run_command, sfp_says, small_spec, write_toy

NAMES = ["tiny_vit", "lab/dino"]


@pytest.fixture(scope="module")
def results(tmp_path_factory, backbones):
    folder = tmp_path_factory.mktemp("results")
    for name in NAMES:
        target = weights_file(backbone_key(name), folder)
        fetch_backbone(name, target, backbones, may_download=False)
    return folder


def spec_on(name, frozen, structure="dense", **changes):
    return small_spec(structure, model={"backbone": name, "frozen": frozen}, **changes)


def test_features_are_the_models_own_under_its_own_preprocessing(results, backbones, tmp_path):
    noise = np.random.RandomState(0).randint(256, size=(6, 4, 4, 3), dtype=np.uint8)
    pictures = [Image.fromarray(each).resize((16, 16)) for each in noise]
    images = np.stack(pictures).transpose(0, 3, 1, 2)
    index = pd.DataFrame({"split": ["train"] * 4 + ["test"] * 2, "label": [0, 1] * 3})
    sfp.write_dataset(tmp_path / "d", images, index, sfp.Meta(classes=["a", "b"]))

    vit = timm.create_model(f"local-dir:{backbones / 'tiny_vit'}", pretrained=True, num_classes=0)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(vit))
    dino = transformers.AutoModel.from_pretrained(backbones / "lab/dino")
    processor = transformers.AutoImageProcessor.from_pretrained(backbones / "lab/dino")
    wanted = [
        vit.eval()(torch.stack([transform(picture) for picture in pictures])),
        dino(**processor(pictures, return_tensors="pt")).pooler_output,
    ]
    for name, own in zip(NAMES, wanted, strict=True):
        run = sfp.train_spec(spec_on(name, True), tmp_path / "d", results)
        stored = np.load(features_folder(run.spec, results) / "features.npy")
        np.testing.assert_allclose(stored, own.detach(), atol=1e-4)
        assert len(run.provenance["weights"]["digest"]) == 64


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "frozen"), [("tiny_vit", False), ("lab/dino", False), ("lab/dino", True)]
)
def test_a_pruned_model_is_cut_exactly_and_goes_from_pixels_to_logits(
    toy, results, tmp_path, name, frozen
):
    train = {"optimizer": "adam", "lr": 0.02 if frozen else 1e-3}
    run = sfp.train_spec(spec_on(name, frozen, "sfp_c", train=train), toy, results)
    flags = [] if frozen else ["--no-onnx"]
    sfp_says("export", run.folder, "--out", tmp_path / "out", *flags)
    model = sfp.load_model(tmp_path / "out")
    stored = run.table("predictions")
    assert [len(gate.mask) for gate in model.network.gates] == ([12] if frozen else [48, 48])
    images = sfp.load_dataset(toy).images[stored["row"]]
    logits = model.network(model.prepare(torch.tensor(images)))
    losses = torch.nn.functional.cross_entropy(
        logits, torch.tensor(stored["label"]), reduction="none"
    )
    assert losses.tolist() == pytest.approx(stored["loss"].tolist(), abs=1e-3)
    if frozen:
        Image.fromarray(images[0].transpose(1, 2, 0)).resize((50, 30)).save(tmp_path / "a.png")
        alone = run_command("python", "out/predict.py", "a.png", cwd=tmp_path).splitlines()[-1]
        wanted = model.predict([tmp_path / "a.png"]).iloc[0, 2:].tolist()
        assert list(map(float, alone.split(",")[2:])) == pytest.approx(wanted, abs=1e-4)


def test_features_are_shared_and_resume_exactly(toy, results, monkeypatch, capsys):
    runs = [
        sfp.train_spec(spec_on("tiny_vit", True, kind, seed=seed), toy, results)
        for seed, kind in enumerate(("dense", "sfp_update", "xrm"))
    ]
    (folder,) = {features_folder(run.spec, results) for run in runs}
    calls = []
    extract = features.Extractor.__call__

    def stop_once(self, images):
        calls.append(len(images))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return extract(self, images)

    monkeypatch.setattr(features.Extractor, "__call__", stop_once)
    monkeypatch.setattr(features, "PIXELS_ON_CPU", 1)
    whole = np.load(folder / "features.npy")
    for path in [folder / "meta.json", *folder.parent.glob("*/rows.txt")]:
        path.unlink()
    with pytest.raises(KeyboardInterrupt):
        features.compute_features(runs[0].spec, results, toy, Hardware.cpu("fp32"), 0)
    features.compute_features(runs[0].spec, results, toy, Hardware.cpu("fp32"), 0)
    assert sum(calls) == 168 + 8  # only the batch that was cut short is repeated
    np.testing.assert_allclose(np.load(folder / "features.npy"), whole, atol=1e-5)

    # Another dataset with some of these images computes only its new one, and a damaged row.
    whole = np.load(folder / "features.npy")
    images = np.array(sfp.load_dataset(toy).images)
    np.load(folder / "features.npy", "r+")[5] = 0
    images[0] += 1
    other = write_toy(results / "data" / "other", images=images[::-1])
    spec = runs[0].spec.replace(data="other")
    calls.clear()
    features.compute_features(spec, results, other, Hardware.cpu("fp32"))
    found = np.load(features_folder(spec, results) / "features.npy")[::-1]
    assert calls == [2] and (found[6:] == whole[6:]).all()
    np.testing.assert_allclose(found[5], whole[5], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "sites"),
    [
        ("resnet18", 8),
        ("resnext50_32x4d", 0),
        ("convnext_atto", 12),
        ("convnextv2_atto", 0),
        ("mobilenetv3_small_050", 0),
    ],
)
def test_only_channels_that_can_be_cut_exactly_are_gated(name, sites):
    with torch.device("meta"):
        assert len(list(prunable_sites(timm.create_model(name)))) == sites


def test_a_network_that_cannot_be_gated_says_so(toy, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\nclass Net(nn.Sequential):\n"
        "    def __init__(self, c, size, n): super().__init__(nn.Flatten(), nn.Linear(c * "
        "size**2, n))"
    )
    spec = small_spec("sfp_update", model={"file": str(tmp_path / "net.py"), "cls": "Net"})
    with pytest.raises(sfp.UserError, match="give a network of your own its `sites`"):
        sfp.train_spec(spec, toy, tmp_path)


def test_a_misspelt_backbone_is_refused(tmp_path):
    with pytest.raises(sfp.UserError, match="timm has no model 'resnet81'"):
        fetch_backbone("resnet81", tmp_path / "w", None, may_download=False)


STAGES = {"hidden_sizes": [8, 8, 8, 8], "depths": [1, 1, 1, 1]}
HEADS = {"num_attention_heads": [1, 1, 1, 1]}
TOKENS = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 16}


def fetched_from(model, folder, processor=None):
    processor = processor or transformers.ViTImageProcessor(size={"height": 64, "width": 64})
    model.eval().save_pretrained(folder / "lab/net")
    processor.save_pretrained(folder / "lab/net")
    path = folder / "net.safetensors"
    fetch_backbone("lab/net", path, folder, may_download=False)
    return build_backbone(read_backbone(path), path).eval()


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("segformer", STAGES | HEADS),
        ("poolformer", STAGES),
        ("pvt_v2", STAGES | HEADS),
        ("ijepa", TOKENS | {"image_size": 64}),
    ],
)
def test_features_are_what_the_models_own_classifier_reads(tmp_path, kind, sizes):
    config = transformers.AutoConfig.for_model(kind, **sizes)
    model = transformers.AutoModelForImageClassification.from_config(config)
    backbone = fetched_from(model, tmp_path)
    read = []
    model.classifier.register_forward_pre_hook(lambda _, given: read.append(given[0]))
    pixels = torch.randn(2, 3, 64, 64)
    model(pixels)
    if kind == "poolformer":  # its classifier has a norm of its own, which is no part of the trunk
        read[0] = model.poolformer(pixels).last_hidden_state.mean((2, 3))
    torch.testing.assert_close(backbone(pixels), read[0], atol=1e-4, rtol=1e-4)


def test_a_masked_autoencoder_hides_no_patch(tmp_path):
    config = transformers.ViTMAEConfig(image_size=64, **TOKENS)
    backbone = fetched_from(transformers.ViTMAEModel(config), tmp_path)
    pixels = torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(backbone(pixels), backbone(pixels), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "settings", "is_reproduced"),
    [
        ("ViT", {}, True),
        ("DeiT", {}, True),
        ("Beit", {}, True),
        ("Bit", {"size": {"shortest_edge": 256}}, True),
        ("CLIP", {}, True),
        ("Siglip", {}, True),
        ("Segformer", {}, True),
        ("PoolFormer", {}, True),
        ("MobileNetV2", {}, True),
        ("ConvNext", {"size": {"shortest_edge": 224}}, True),
        ("ConvNext", {"size": {"shortest_edge": 384}}, False),
        ("MobileViT", {}, False),
        ("EfficientNet", {}, False),
        ("Levit", {}, False),
        ("ViT", {"do_rescale": False}, False),
    ],
)
def test_our_preparation_is_compared_with_the_processors(tmp_path, kind, settings, is_reproduced):
    getattr(transformers, f"{kind}ImageProcessor")(**settings).save_pretrained(tmp_path)
    processor = Processor(tmp_path)
    assert processor.is_reproduced() == is_reproduced
    assert processor.is_reproduced(only_square=True) == is_reproduced


def test_a_backbone_that_would_be_fed_wrongly_or_used_in_part_is_refused(tmp_path):
    model = transformers.ViTModel(transformers.ViTConfig(image_size=64, **TOKENS))
    with pytest.raises(sfp.UserError, match=r"MobileViT.*from timm"):
        fetched_from(model, tmp_path, transformers.MobileViTImageProcessor())
    model.config.num_hidden_layers = 2
    with pytest.raises(sfp.UserError, match="is not a whole ViTModel"):
        fetched_from(model, tmp_path)
    (tmp_path / "lab/net/adapter_config.json").write_text("{}")
    with pytest.raises(sfp.UserError, match="adapter"):
        fetched_from(model, tmp_path)


def test_a_clip_processor_as_transformers_5_saves_it(tmp_path):
    config = transformers.CLIPVisionConfig(image_size=32, **TOKENS)
    folder = tmp_path / "lab/clip"
    transformers.CLIPVisionModel(config).save_pretrained(folder)
    own = transformers.CLIPImageProcessor(size={"shortest_edge": 40}, crop_size=32).to_dict()
    stored = {"image_processor": own, "processor_class": "CLIPProcessor"}
    (folder / "processor_config.json").write_text(json.dumps(stored))
    path = tmp_path / "clip.safetensors"
    fetch_backbone("lab/clip", path, tmp_path, may_download=False)
    assert (read_backbone(path)["size"], read_backbone(path)["crop"]) == (32, 0.8)


def test_replaced_weights_are_stale(results, backbones, tmp_path):
    path = weights_file("backbone-tiny_vit", results)
    copy = shutil.copytree(backbones, tmp_path / "d")
    assert not is_stale(path, copy)
    with (copy / "tiny_vit/model.safetensors").open("r+b") as file:
        file.seek(-4, 2)
        file.write(b"1234")
    assert is_stale(path, copy)
