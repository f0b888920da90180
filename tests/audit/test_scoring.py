"""`sfp evaluate` and `sfp predict` on the images that the audit's tests use."""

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
from tests import miniatures
from tests.audit.planted import CLASSES, NOTHING, NUMBERS, predictions
from tests.helpers import run_command, sfp_says, small_spec


def evaluated(model, source, out, *flags):
    """Return what `sfp evaluate` prints, and its answer for each path."""
    said = sfp_says("evaluate", model, source, "--out", out, "--workers", 1, *flags)
    return said, pd.read_csv(out).set_index("path")["predicted"]


@pytest.mark.slow
def test_foreign_models_give_their_own_answers_and_a_wrong_order_is_refused(source, tmp_path):
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=2).eval()
    paths = pd.read_csv(source)["path"]
    pixels = np.stack([np.asarray(Image.open(source.parent / path)) for path in paths])
    inputs = (torch.tensor(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
    with torch.no_grad():  # a head on the gap between the class means
        hidden = network.forward_head(network.forward_features(inputs), pre_logits=True)
        means = torch.stack([hidden[::2].mean(0), hidden[1::2].mean(0)])
        network.fc.load_state_dict({"weight": means, "bias": -means.square().sum(1) / 2})
        wanted = CLASSES[network(inputs).argmax(1)]
    save_file(network.state_dict(), tmp_path / "w.safetensors")
    torch.onnx.export(network, (inputs[:1],), tmp_path / "w.onnx", verbose=False)

    stated = ["--input-size", 16, "--mean", 0.5, "--std", 0.25]
    for name, flags in (("w.safetensors", ["--architecture", "test_resnet"]), ("w.onnx", [])):
        flags = [*flags, *stated, "--classes", *CLASSES]
        said, answers = evaluated(tmp_path / name, source, tmp_path / "e.csv", *flags)
        assert "near chance" not in said and list(answers[paths]) == list(wanted)
    with pytest.raises(SystemExit, match="--classes"):  # alphabetical, which is the other order
        evaluated(tmp_path / "w.onnx", source, tmp_path / "e.csv", *stated)


def test_a_prediction_spelt_another_way_counts_and_an_unknown_one_is_named(source, tmp_path):
    table = pd.read_csv(source)
    table["predicted"] = ["<unk>"] * 24 + list(table["label"][24:].str.title() + ".")
    table[["path", "predicted"]].to_csv(tmp_path / "p.csv", index=False)
    said = sfp_says("evaluate", tmp_path / "p.csv", source)
    assert said.startswith("Accuracy 90.0%") and "No image is labelled <unk>" in said


def test_evaluate_by_hand(source, tmp_path):
    model = predictions(source, NUMBERS < 48, tmp_path / "p.csv")
    said = sfp_says("evaluate", model, source, "--attribute-column", "camera")
    assert said.startswith("Accuracy 80.0% (74.5 to 84.6) on 240 images")
    assert re.search(r"cat +old +24 +79.2%", said)


@pytest.mark.slow
def test_a_run_and_its_export_agree_with_the_runs_own_predictions_by_file(source, tmp_path):
    sfp_says("pack", source, tmp_path / "data/d", "--size", 8, "--workers", 1)
    erm, pruned = (
        sfp.train_spec(small_spec(kind, train={"steps": 30}), tmp_path / "data/d", tmp_path)
        for kind in ("dense", "sfp")
    )

    def validation_accuracy(run):
        return run.table("predictions").query("split == 'val'").eval("label == predicted").mean()

    said = sfp_says("export", pruned.folder, "--out", tmp_path / "out", "--no-onnx")
    assert f"validation {validation_accuracy(pruned):.1%}" in said and "Its ERM" in said
    is_worse = validation_accuracy(pruned) < validation_accuracy(erm)
    assert ("worse than its ERM" in said) == is_worse

    stored = pruned.table("predictions")
    wanted = np.array(sfp.load_model(pruned.folder).classes)[stored["predicted"]]
    for model in (pruned.folder, tmp_path / "out"):
        _, answers = evaluated(model, source, tmp_path / "e.csv")
        assert list(answers[stored["path"]]) == list(wanted)

    shutil.copytree(source.parent / "im", tmp_path / "im")
    printed = run_command("python", "-Wignore", "out/predict.py", "im", cwd=tmp_path)
    (tmp_path / "alone.csv").write_text(printed)
    sfp_says("predict", tmp_path / "out", tmp_path / "im", "--out", tmp_path / "ours.csv")
    alone = pd.read_csv(tmp_path / "alone.csv").drop(columns="path")
    ours = pd.read_csv(tmp_path / "ours.csv").drop(columns="path")
    pd.testing.assert_frame_equal(alone, ours, atol=1e-4)


def test_no_output_replaces_an_input_or_lands_in_a_run(source, toy, results, tmp_path):
    run = sfp.train_spec(small_spec(), toy, results).folder
    table = predictions(source, NOTHING, tmp_path / "p.csv")
    inputs = [source, table, run / "model.safetensors"]
    before = [path.read_bytes() for path in inputs]
    for command in (
        ("predict", run, source.parent, "--out", source),
        ("predict", run, source.parent, "--out", run / "model.safetensors"),
        ("predict", run, source.parent, "--out", run / "new.csv"),
        ("evaluate", table, source, "--out", table),
        ("evaluate", table, source, "--out", source),
        ("export", run, "--no-onnx", "--out", run),
        ("pack", source, source.parent, "--size", 8),
        ("ask", source, "--values", "old", "new", "--out", run),
    ):
        with pytest.raises(SystemExit, match="--out"):
            sfp_says(*command)
    assert [path.read_bytes() for path in inputs] == before


def test_copies_and_a_subjects_images_count_once(tmp_path):
    rows = ["path,label,predicted,visit"]
    for number in range(50):  # ten images, of which eight are right, five times each
        miniatures.save({f"{number}.jpg": miniatures.picture(number % 10)}, tmp_path)
        label = number % 2
        predicted = 1 - label if number % 10 < 2 else label
        rows.append(f"{number}.jpg,{label},{predicted},{number % 5}")
    table = tmp_path / "all.csv"
    table.write_text("\n".join(rows))

    said = sfp_says("evaluate", table, table)
    assert "80.0% (49.0 to 94.3)" in said and "40 images are copies" in said
    said = sfp_says("evaluate", table, table, "--subject-column", "visit")
    assert "80.0% (37.6 to 96.4)" in said
