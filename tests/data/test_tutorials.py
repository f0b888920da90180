"""docs/own-data.md and docs/generated-data.md, run as written but with less training."""

import re

import pandas as pd
import pytest

import sfp
from sfp.core.files import read_json
from tests import miniatures
from tests.helpers import ROOT

pytestmark = pytest.mark.slow


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_generated_shapes(project):
    script, family_rule, per_seed_rule = blocks("generated-data.md", "python")
    bias_study, per_seed_study = blocks("generated-data.md", "yaml")
    (project.folder / "draw_shapes.py").write_text(script)
    project.add_rules(family_rule + per_seed_rule)
    project.add_study("bias", bias_study)
    project.add_study("anew", per_seed_study)
    short = {"methods": ["ERM"], "seeds": [0, 1], "train": {"steps": 3}}
    project.edit({"studies": {"bias": {"experiments": {"none": short}}}})
    commands = [command.split() for command in blocks("generated-data.md", "sh")]
    assert commands == [["snakemake", study, "--cores", "2"] for study in ("bias", "anew")]
    project.snakemake("bias.accuracy", "anew.data", "anew.strong")

    figure = pd.read_csv(project.results / "bias/figures/accuracy.csv")
    assert figure["x"].tolist() == [0, 0.5, 0.9, 0.98]
    (folder,) = project.results.glob("data/shapes_0.5-*")
    data = sfp.load_dataset(folder)
    assert data.is_ood()[data.rows("train")].mean() == pytest.approx(0.25, abs=0.04)
    assert data.is_ood()[data.rows("test")].mean() == pytest.approx(0.5, abs=0.07)

    drawn_anew = [sfp.load_dataset(folder) for folder in project.results.glob("data/anew_*")]
    assert len({data.meta.digest for data in drawn_anew}) == 2


def test_add_a_dataset_and_edit_it(project):
    paths = [f"{kind}s/{number}.jpg" for kind in ("cat", "dog") for number in range(1, 11)]
    files = {path: miniatures.picture(number) for number, path in enumerate(paths)}
    raw = miniatures.save(files, project.folder / "raw/pets")
    (manifest,) = blocks("own-data.md", "csv")
    manifest += "".join(f"{path},{path[:3]}\n" for path in paths if path not in manifest)
    (raw / "manifest.csv").write_text(manifest)
    project.add_rules(blocks("own-data.md", "python")[-1])
    project.add_study("my_pets", blocks("own-data.md", "yaml")[-1])
    command = blocks("own-data.md", "sh")[-1].split()

    project.run(*command)
    figure = project.results / "my_pets/figures/classes.csv"
    assert pd.read_csv(figure)["group"].tolist() == ["cat", "dog"]
    assert project.planned("my_pets") == ({}, [])

    (raw / "cats/3.jpg").write_bytes(miniatures.picture(99))
    rules, _ = project.planned("my_pets")
    assert rules["pets"] == rules["train"] == rules["figure"] == 1

    (raw / "manifest.csv").write_text(manifest.replace(",cat", ",$\\x$ <b>"))
    project.run(*command)
    assert pd.read_csv(figure)["group"].tolist() == ["$\\x$ <b>", "dog"]
    for log in project.results.glob("runs/*/train.log"):
        assert log.read_text().count("done in") == 2
    assert "$\\x$ &lt;b&gt;" in (project.results / "my_pets/report.html").read_text()


def test_from_folders_to_a_robust_model_and_its_export(project, backbones):
    """On a tiny backbone, and with made-up answers."""
    files = {f"{'ab'[number % 2]}/{number}.jpg": miniatures.picture(number) for number in range(60)}
    miniatures.save(files, project.folder / "raw/animals")
    plain_rule, answered_rule, _ = blocks("own-data.md", "python")
    plain_study, answered_study, _ = blocks("own-data.md", "yaml")
    train_plain, ask, train_answered, export, _ = blocks("own-data.md", "sh")
    project.add_rules((plain_rule + answered_rule).replace("168", "16"))
    project.add_study("my_animals", plain_study)
    project.add_study("my_answers", answered_study)
    short = {"seeds": [0], "search": {"budget": 2}, "model": {"backbone": "lab/dino"}}
    study = {"experiments": {"shortcut": short}}
    project.edit(
        {"data_dir": str(backbones), "studies": {"my_animals": study, "my_answers": study}}
    )

    project.sfp(*ask.split()[1:], "--backbone", "tiny_vit", "--data-dir", backbones)
    answers_file = project.folder / "questions/answers.csv"
    answers = pd.read_csv(answers_file)
    answers["attribute"] = [("land", "water")[number % 2] for number in range(len(answers))]
    answers.to_csv(answers_file, index=False)

    project.snakemake(train_plain.split()[1], train_answered.split()[1])
    runs = pd.read_csv(project.results / "my_animals/runs.csv").query("chosen")
    assert {"ERM", "WLA"} <= set(runs["method"])
    assert set(runs["group_labels"]) == {"none"}
    plain, answered = (
        sfp.load_dataset(next(project.results.glob(f"data/{name}*")))
        for name in ("animals", "answered_animals")
    )
    assert answered.index["split"].equals(plain.index["split"])
    assert answered.has_attribute().sum() == len(answers)

    for command in export.splitlines():
        project.sfp(*command.split()[1:])
    spread = pd.read_csv(project.results / "my_answers/runs.csv").query("chosen").iloc[-1]
    assert spread["method"] == "Spread"
    assert read_json(project.folder / "exported/model.json")["run"] == spread["run"]
    scored = pd.read_csv(project.folder / "scored.csv")
    assert len(scored) == 60
    assert scored["predicted"].equals(pd.read_csv(project.folder / "predictions.csv")["predicted"])
