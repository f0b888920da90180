"""`sfp audit` and `sfp evaluate`, on invented images with a planted failure."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import sfp
from sfp.audit import features
from sfp.audit.of_study import judge
from sfp.audit.slices import find_slices
from sfp.report.stats import estimate
from tests import miniatures
from tests.helpers import run_command, sfp_says, small_spec

CLASSES = np.array(["cat", "<dog>"])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A class is a brightness. A fifth of the images have a red corner."""
    folder, rng = tmp_path_factory.mktemp("source"), np.random.RandomState(0)
    table = pd.DataFrame(
        {"path": [f"./im/{n}.png" for n in range(240)], "label": CLASSES[np.arange(240) % 2]}
    )
    table["camera"] = np.where(np.arange(240) % 5 == 0, "old", "new")
    (folder / "im").mkdir()
    for n, row in table.iterrows():
        pixels = rng.randint(80, size=(16, 16, 3)).astype(np.uint8) + 120 * (n % 2)
        pixels[:3, :3, 0] = 255 if row["camera"] == "old" else pixels[:3, :3, 0]
        Image.fromarray(pixels).save(folder / row["path"])
    table.to_csv(folder / "list.csv", index=False)
    return folder / "list.csv"


def predictions(source, wrong, path):
    table = pd.read_csv(source)
    table["predicted"] = CLASSES[(np.arange(240) + wrong) % 2]
    table[["path", "predicted"]].to_csv(path, index=False)
    return path


def audit(model, source, backbones, out):
    sfp_says(
        "audit",
        model,
        source,
        "--out",
        out,
        "--backbone",
        "tiny_vit",
        "--data-dir",
        backbones,
        "--workers",
        1,
    )
    return json.loads((out / "audit.json").read_text()), pd.read_csv(out / "images.csv")


def test_a_planted_failure_is_found_and_explained_and_a_second_model_reuses_the_features(
    source, backbones, tmp_path, monkeypatch
):
    old = (pd.read_csv(source)["camera"] == "old").to_numpy()
    facts, images = audit(
        predictions(source, old, tmp_path / "p.csv"), source, backbones, tmp_path / "a"
    )
    assert facts["verdict"] == "found" and facts["accuracy"] == 80
    assert list(images)[:4] == ["path", "label", "predicted", "slice"]
    assert set(images["path"][images["slice"] == 1]) == set(pd.read_csv(source)["path"][old])
    assert "camera is old in 100%" in facts["summary"][-1]
    html = (tmp_path / "a/report.html").read_text()
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', html))
    assert "<dog>" not in html and "wrong labels" in html and "real.robust" in html

    monkeypatch.setattr(features, "_computed", None)
    scattered = np.random.RandomState(0).rand(240) < 0.2
    facts, images = audit(
        predictions(source, scattered, tmp_path / "p.csv"), source, backbones, tmp_path / "a"
    )
    assert facts["verdict"] == "none" and images["slice"].isna().all()


def test_searching_manufactures_no_finding_and_a_weak_class_is_none():
    rng, alarms = np.random.RandomState(0), 0
    labels = np.arange(300) % 3
    for _ in range(40):
        views = {"content": rng.randn(300, 20) + labels[:, None], "layout": rng.randn(300, 60)}
        wrong = rng.rand(300) < np.array([0.05, 0.1, 0.6])[labels]
        half = rng.rand(300) < 0.5
        alarms += any(each.confirmed for each in find_slices(views, labels, wrong, half, ~half))
    assert alarms <= 1


def test_the_weak_heads_slice_is_taken_only_where_no_view_has_one():
    rng, labels = np.random.RandomState(0), np.arange(600) % 2
    hard, half = rng.rand(600) < 0.2, rng.rand(600) < 0.5
    weak, marked = {"weak head": rng.rand(600, 1) - hard[:, None]}, hard & (rng.rand(600) < 0.5)
    for content, view in ((rng.randn(600, 4), "weak head"), (marked[:, None] * 1.0, "content")):
        first = find_slices({"content": content} | weak, labels, hard, half, ~half)[0]
        assert first.confirmed and first.view == view and hard[first.members].all()


def test_a_slice_within_one_class():
    rng, labels = np.random.RandomState(0), np.arange(600) % 3
    content, kind = rng.randn(600, 20), rng.rand(600) < 0.25
    content[:, :8] += 2 * kind[:, None]
    planted = kind & (labels == 1)
    wrong, half = rng.rand(600) < np.where(planted, 0.9, 0.03), rng.rand(600) < 0.5
    first = find_slices({"content": content}, labels, wrong, half, ~half)[0]
    assert first.confirmed and planted[first.members].mean() > 0.8


def test_foreign_models_give_their_own_answers_and_a_wrong_order_is_doubted(source, tmp_path):
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=2).eval()
    pixels = [np.asarray(Image.open(source.parent / path)) for path in pd.read_csv(source)["path"]]
    inputs = (torch.tensor(np.stack(pixels)).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
    with torch.no_grad():  # a head on the gap between the class means
        hidden = network.forward_head(network.forward_features(inputs), pre_logits=True)
        means = torch.stack([hidden[::2].mean(0), hidden[1::2].mean(0)])
        network.fc.load_state_dict({"weight": means, "bias": -means.square().sum(1) / 2})
        wanted = CLASSES[network(inputs).argmax(1)]
    save_file(network.state_dict(), tmp_path / "w.safetensors")
    torch.onnx.export(network, (inputs[:1],), tmp_path / "w.onnx", verbose=False)
    stated = ["--input-size", 16, "--mean", 0.5, "--std", 0.25, "--workers", 1]
    for model in (["w.safetensors", "--architecture", "test_resnet"], ["w.onnx"]):
        command = ["evaluate", tmp_path / model[0], source, *model[1:], *stated]
        assert "near chance" not in sfp_says(
            *command, "--classes", *CLASSES, "--out", tmp_path / "e.csv"
        )
        found = pd.read_csv(tmp_path / "e.csv").set_index("path").loc[pd.read_csv(source)["path"]]
        assert list(found["predicted"]) == list(wanted)
    assert "near chance" in sfp_says(*command)  # alphabetical, which is the other order


def test_a_prediction_spelt_another_way_counts_and_an_unknown_one_is_named(source, tmp_path):
    table = pd.read_csv(source)
    table["predicted"] = ["<unk>"] * 24 + list(table["label"][24:].str.title() + ".")
    table[["path", "predicted"]].to_csv(tmp_path / "p.csv", index=False)
    said = sfp_says("evaluate", tmp_path / "p.csv", source)
    assert said.startswith("Accuracy 90.0%") and "No image is labelled <unk>" in said


def test_evaluate_by_hand(source, tmp_path):
    model = predictions(source, np.arange(240) < 48, tmp_path / "p.csv")
    said = sfp_says("evaluate", model, source, "--attribute-column", "camera")
    assert said.startswith("Accuracy 80.0% (74.5 to 84.6) on 240 images")
    assert re.search(r"cat +old +24 +79.2%", said)


def test_a_run_and_its_export_agree_with_the_runs_own_predictions_by_file(source, tmp_path):
    sfp_says("pack", source, tmp_path / "data/d", "--size", 8, "--workers", 1)
    runs = [
        sfp.train_spec(small_spec(kind, train={"steps": 30}), tmp_path / "data/d", tmp_path)
        for kind in ("dense", "sfp")
    ]
    said = sfp_says("export", runs[1].folder, "--out", tmp_path / "out", "--no-onnx")
    scores = [
        run.table("predictions").query("split == 'val'").eval("label == predicted").mean()
        for run in runs
    ]
    assert f"validation {scores[1]:.1%}" in said and "Its ERM" in said
    assert ("worse than its ERM" in said) == (scores[1] < scores[0])
    stored = runs[1].table("predictions")
    wanted = np.array(sfp.load_model(runs[1].folder).classes)[stored["predicted"]]
    for model in (runs[1].folder, tmp_path / "out"):
        sfp_says("evaluate", model, source, "--out", tmp_path / "e.csv", "--workers", 1)
        assert list(
            pd.read_csv(tmp_path / "e.csv").set_index("path")["predicted"][stored["path"]]
        ) == list(wanted)

    shutil.copytree(source.parent / "im", tmp_path / "im")
    (tmp_path / "alone.csv").write_text(
        run_command("python", "-Wignore", "out/predict.py", "im", cwd=tmp_path)
    )
    sfp_says("predict", tmp_path / "out", tmp_path / "im", "--out", tmp_path / "ours.csv")
    alone, ours = (pd.read_csv(tmp_path / f"{name}.csv").iloc[:, 1:] for name in ("alone", "ours"))
    pd.testing.assert_frame_equal(alone, ours, atol=1e-4)


def test_bad_models_are_refused_with_the_cause(source, tmp_path):
    torch.save({}, tmp_path / "m.pth")
    save_file({"a": torch.zeros(1)}, tmp_path / "w.safetensors")
    (tmp_path / "short.csv").write_text("path,predicted\nim/0.png,cat\n")
    (tmp_path / "x.onnx").write_text("no")
    for arguments, message in (
        (["m.pth"], "can run code"),
        (["w.safetensors"], "--architecture"),
        (["w.safetensors", "--architecture", "test_resnet"], "is not a test_resnet"),
        (["short.csv"], r"im/1.png: no row"),
        (["x.onnx"], "x.onnx cannot be used"),
    ):
        with pytest.raises(SystemExit, match=message):
            sfp_says(
                "audit", tmp_path / arguments[0], source, "--out", tmp_path / "o", *arguments[1:]
            )
    assert not (tmp_path / "o").exists()


@pytest.mark.parametrize(
    ("inside", "outside", "words"),
    [(-28, 10, "no evidence"), (-1, 30, "removing a shortcut"), (0, 2, "too little")],
)
def test_a_model_that_is_merely_worse_is_no_evidence(inside, outside, words):
    gains = [
        estimate([value - 0.1, value, value + 0.1]) for value in (inside, outside, inside + outside)
    ]
    assert words in judge(*gains) and f"{inside:+.2f}" in judge(*gains)


def test_no_output_replaces_an_input_or_lands_in_a_run(source, toy, results, tmp_path):
    run = sfp.train_spec(small_spec(), toy, results).folder
    table = predictions(source, np.zeros(240, int), tmp_path / "p.csv")
    before = source.read_bytes(), table.read_bytes(), (run / "model.safetensors").read_bytes()
    for command in (
        ("predict", run, source.parent, "--out", source),
        ("predict", run, source.parent, "--out", run / "model.safetensors"),
        ("predict", run, source.parent, "--out", run / "new.csv"),
        ("evaluate", table, source, "--out", table),
        ("evaluate", table, source, "--out", source),
        ("export", run, "--no-onnx", "--out", run),
        ("pack", source, source.parent, "--size", 8),
    ):
        with pytest.raises(SystemExit, match="--out"):
            sfp_says(*command)
    assert before == (
        source.read_bytes(),
        table.read_bytes(),
        (run / "model.safetensors").read_bytes(),
    )


def test_copies_and_a_subjects_images_count_once(tmp_path):
    rows = ["path,label,predicted,patient"]
    for n in range(50):  # ten images, of which eight are right, five times each
        miniatures.save({f"{n}.jpg": miniatures.picture(n % 10)}, tmp_path)
        rows.append(f"{n}.jpg,{n % 2},{(n + (n % 10 < 2)) % 2},{n % 5}")
    (table := tmp_path / "all.csv").write_text("\n".join(rows))
    said = sfp_says("evaluate", table, table)
    assert "80.0% (49.0 to 94.3)" in said and "40 images are copies" in said
    assert "80.0% (37.6 to 96.4)" in sfp_says(
        "evaluate", table, table, "--subject-column", "patient"
    )
