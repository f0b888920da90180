"""The manual's examples, run as written."""

import contextlib
import re

import pandas as pd
import pytest
import torch

import sfp
from sfp.cli.commands import _parser
from sfp.planning.project import shipped
from sfp.specs import config, figure, model, recipes, search, site, study, style, table, train
from sfp.specs.base import Spec
from sfp.specs.run import Plugin, RunSpec, Withdrawn, built_in
from tests.helpers import ROOT, small_spec, write_toy

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.slow
def test_the_long_commands_of_the_first_tutorial_are_planned(project):
    """test_quick.py runs its first command, and test_paper.py the rehearsal."""
    _, _, status, small, rehearsal, paper = blocks("reproduce.md", "sh")
    shown = blocks("reproduce.md", "text")[1].splitlines()[0]
    assert project.sfp(*status.split()[1:]).splitlines()[0] == shown
    for command in (small, rehearsal, paper):
        _, target, *_ = command.split()
        assert target.partition(".")[0] in project.plan.config.studies
    rules, runs = project.planned(small.split()[1], "--config", "download=true")
    assert rules["figure"] == len(project.plan.study("paper_cpu").figures)
    assert {"dense-dro-s1000", "sfp_cut-erm-s1000", "sfp_authors-erm-s9"} <= set(runs)


@pytest.mark.slow
def test_own_method(project, toy, capsys):
    code, (methods, frames) = project.folder / "my_methods.py", blocks("own-method.md", "python")
    code.write_text(methods)
    project.add_study("mine", blocks("own-method.md", "yaml")[0])
    short = {"seeds": [0], "train": {"steps": 5, "evaluations": 1}, "search": {"budget": 2}}
    project.edit({"studies": {"mine": {"experiments": {"digits": short}}}})
    project.run("bash", "-ec", blocks("own-method.md", "sh")[0])
    assert "vs ERM" in (project.results / "mine/tables/results.md").read_text()
    with contextlib.chdir(project.folder):
        exec(frames, {})
    assert re.findall(r"^\w+", capsys.readouterr().out, re.M)[1:4] == ["ERM", "Focal", "Small"]
    code.write_text("# a comment\n" + code.read_text())
    assert project.planned("mine")[1] == []
    code.write_text(code.read_text().replace("square", "abs"))
    assert {name[:-3] for name in project.planned("mine")[1] if "1000" not in name} >= {
        "dense-plugin",
        "plugin-erm",
    }

    def weights(gamma):
        focal = {"file": str(code), "cls": "Focal", "options": {"gamma": gamma}}
        return sfp.train_spec(small_spec() | {"objective": focal}, toy, project.results).weights()

    torch.testing.assert_close(
        weights(0), sfp.train_spec(small_spec(), toy, project.results).weights()
    )
    assert not torch.equal(weights(0)["body.conv1.weight"], weights(2)["body.conv1.weight"])


@pytest.mark.slow
def test_own_stages_and_network(project, toy):
    for name, code in zip(
        ("reweighted", "more", "my_network"), blocks("plugins.md", "python")[:3], strict=True
    ):
        (project.folder / f"{name}.py").write_text(code)
    project.add_study("s", blocks("plugins.md", "yaml")[0])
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
    assert sfp.load_model(project.folder / "small").network.body.first.out_channels == 22


def test_api_examples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_toy(tmp_path / "my_dataset")
    training, loop = blocks("api.md", "python")
    exec(training, {})
    assert capsys.readouterr().out.endswith("['a', 'b', 'c']\n")
    names = {"loader": [(torch.rand(4, 3, 16, 16), torch.arange(4) % 2, torch.arange(4) < 2)] * 4}
    exec(loop, names)
    assert [float(gate.mask.mean()) for gate in names["gates"]] == [0.5] * 8
    assert names["gates"][0].excite.weight.any()


def test_the_configuration_example_is_valid(project):
    project.add_study("example", blocks("configuration.md", "yaml")[0])
    assert len(project.plan.runs("example")) == 2 * 2 * 2 * 3


def test_every_public_name_and_config_key_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    internal = (RunSpec, Plugin, Withdrawn, built_in()["probe"].Settings)
    modules = (config, figure, model, recipes, search, site, study, style, table, train)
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


def test_every_command_option_method_and_study_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    (commands,) = [action.choices for action in _parser()._actions if action.choices]
    flags = {
        action.option_strings[0]
        for each in commands.values()
        for action in each._actions
        if action.option_strings
    }
    names = [
        *(f"sfp {name}" for name in commands),
        *flags - {"-h"},
    ]
    names += [name for kind in built_in().values() for name in kind.presets]
    names += [f"`{name}`" for name in shipped()["studies"]]
    assert [name for name in names if name not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert file.startswith("https://") or target.exists(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"


def anchors_of(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.+)$", page.read_text().lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}
