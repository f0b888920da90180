"""The manual's examples, run as written."""

import re

import pandas as pd
import pytest
import torch
import yaml

import sfp
from sfp.core.files import read_json
from sfp.specs import config, model, recipes, study, train
from sfp.specs.base import Spec
from sfp.specs.run import Plugin, RunSpec, built_in
from tests import miniatures
from tests.helpers import ROOT, small_spec, write_toy

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def test_add_a_dataset_and_edit_it(project):
    rows = [(f"{kind}s/{n}.jpg", kind) for kind in ("cat", "dog") for n in range(1, 11)]
    raw = miniatures.save(
        {path: miniatures.picture(n) for n, (path, _) in enumerate(rows)},
        project.folder / "raw/pets",
    )
    manifest = blocks("own-data.md", "csv")[0] + "".join(
        f"{p},{k}\n" for p, k in rows if "/1." not in p
    )
    (raw / "manifest.csv").write_text(manifest)
    project.add_rules(blocks("own-data.md", "python")[1])
    project.add_study("my_pets", blocks("own-data.md", "yaml")[1])
    command = ("bash", "-ec", blocks("own-data.md", "sh")[3])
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
    assert all(
        log.read_text().count("done in") == 2 for log in project.results.glob("runs/*/train.log")
    )
    assert "$\\x$ &lt;b&gt;" in (project.results / "my_pets/report.html").read_text()


def test_from_folders_to_robust_model_export_and_audit(project, backbones):
    """As written, but on a tiny backbone."""
    miniatures.save(
        {f"{'ab'[n % 2]}/{n}.jpg": miniatures.picture(n) for n in range(30)},
        project.folder / "raw/animals",
    )
    project.add_rules(blocks("own-data.md", "python")[0].replace("168", "16"))
    project.add_study("my_animals", blocks("own-data.md", "yaml")[0])
    short = {"seeds": [0], "search": {"budget": 3}, "model": {"backbone": "lab/dino"}}
    studies = {"my_animals": {"experiments": {"shortcut": short}}}
    project.edit({"data_dir": str(backbones), "studies": studies})
    audit, train, take_home, _ = blocks("own-data.md", "sh")
    audit = f"{audit.strip()} --backbone tiny_vit --data-dir '{backbones}'"
    cache = {"XDG_CACHE_HOME": str(project.folder / "cache")}
    project.run("bash", "-ec", train + take_home + audit, env=cache)

    html = (project.results / "my_animals/report.html").read_text()
    assert 'class="verdict"' in html and "class-activation maps" in html
    chosen = pd.read_csv(project.results / "my_animals/runs.csv").query("chosen")["run"].iloc[-1]
    assert read_json(project.folder / "exported/model.json")["run"] == chosen
    scored, audited = (
        pd.read_csv(project.folder / name) for name in ("scored.csv", "audit/images.csv")
    )
    assert len(scored) == 30 and scored["predicted"].equals(audited["predicted"])


def test_own_method(project, toy):
    code = project.folder / "my_methods.py"
    code.write_text(blocks("own-method.md", "python")[0])
    project.edit(yaml.safe_load(blocks("own-method.md", "yaml")[0]))
    train = {"steps": 5, "batch_size": 16, "evaluations": 1}
    project.only(
        s={
            "experiments": {
                "e": {
                    "dataset": "fcmnist_5k",
                    "methods": ["Small+Focal"],
                    "seeds": [0],
                    "train": train,
                }
            }
        }
    )
    project.snakemake("s.e")
    assert pd.read_csv(project.results / "s/experiments/e/runs.csv")["status"].tolist() == ["done"]
    code.write_text("# a comment\n" + code.read_text())
    assert project.planned("s.e")[1] == []
    code.write_text(code.read_text().replace("square", "abs"))
    assert project.planned("s.e")[1] == ["plugin-plugin-s0"]

    def weights(gamma):
        focal = {"file": str(code), "cls": "Focal", "options": {"gamma": gamma}}
        return sfp.train_spec(small_spec() | {"objective": focal}, toy, project.results).weights()

    torch.testing.assert_close(
        weights(0), sfp.train_spec(small_spec(), toy, project.results).weights()
    )
    assert not torch.equal(weights(0)["body.conv1.weight"], weights(2)["body.conv1.weight"])


def test_own_stages_and_network(project, toy):
    for name, code in zip(
        ("reweighted", "more", "my_network"), blocks("own-method.md", "python")[1:], strict=True
    ):
        (project.folder / f"{name}.py").write_text(code)
    project.add_study("s", blocks("own-method.md", "yaml")[1])
    short = {"dataset": "toy", "seeds": [0], "train": {"steps": 8, "batch_size": 16}}
    project.edit({"studies": {"s": {"experiments": {"mine": short}}}})
    project.add_rules(f'rule toy:\n output: dataset("toy")\n shell: "cp -r {toy} {{output}}"')
    assert project.planned("s.mine")[1].count("plugin-erm-s0") == 3  # two points, and one probe
    project.snakemake("s.mine")
    runs = pd.read_csv(project.results / "s/experiments/mine/runs.csv")
    first, second, _, pruned = (sfp.load_run(project.results / "runs" / n) for n in runs["run"])
    assert first.spec.parents["probe"].name == second.spec.parents["probe"].name
    probe = sfp.load_run(first.folder.parent / first.spec.parents["probe"].name)
    logged = first.table("trace").query("quantity == 'heaviest_sample'")["value"]
    doubt = 1 - probe.outputs()["confidence"][:96]
    assert logged.iloc[-1] == pytest.approx(doubt.max() / doubt.mean(), rel=1e-4)
    assert first.provenance["result"] != second.provenance["result"]

    project.run("sfp", "export", pruned.folder, "--out", "small", "--no-onnx")
    assert sfp.load_model(project.folder / "small").network.body.first.out_channels == 16


def test_api_examples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_toy(tmp_path / "my_dataset")
    training, loop = blocks("api.md", "python")
    exec(training, {})
    assert capsys.readouterr().out.endswith("['a', 'b', 'c']\n")
    names = {"loader": [(torch.rand(4, 3, 16, 16), torch.tensor([0, 1, 2, 0]))] * 4}
    exec(loop, names)
    assert [float(gate.mask.mean()) for gate in names["gates"]] == [0.5] * 8
    assert names["gates"][0].excite.weight.any()


def test_the_configuration_example_is_valid(project):
    project.add_study("example", blocks("configuration.md", "yaml")[0])
    assert len(project.plan.runs("example")) == 2 * 2 * 2 * 3


def test_every_public_name_and_config_key_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    internal = (RunSpec, Plugin, built_in()["probe"].Settings)
    modules = (config, model, recipes, study, train)
    kinds = [kind for module in modules for kind in vars(module).values() if isinstance(kind, type)]
    kinds += [kind.Settings for kind in built_in().values()]
    keys = {
        key
        for kind in kinds
        if issubclass(kind, Spec) and kind not in internal
        for key in kind.model_fields
    }
    assert [
        name for name in [*sfp.__all__, *keys] if not re.search(rf"[`.]{name}\b|\b{name}: ", manual)
    ] == []
    assert all(getattr(sfp, name) for name in sfp.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / file).exists()
        text = (page.parent / file).read_text().lower().replace("'", "") if anchor else ""
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in text
