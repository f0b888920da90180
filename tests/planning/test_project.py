"""How a project's files become one config."""

import pytest

from sfp import UserError
from sfp.planning.new_project import init_project
from sfp.planning.yaml_files import read_yaml
from sfp.specs.merging import merged

BASE = """
experiments:
  first: {dataset: fcmnist_5k, methods: [ERM], train: {steps: 100, lr: 0.5}}
  second: {extends: first, seeds: [7]}
figures:
  curve: {kind: curves, experiments: [first]}
"""


def test_settings_merge_deeply_and_a_renamed_part_starts_afresh():
    base = {"model": {"name": "convnet", "head": "pool", "gates": False}, "seeds": [0, 1]}
    assert merged(base, {"model": {"head": "flat"}, "seeds": [2]}) == {
        "model": {"name": "convnet", "head": "flat", "gates": False},
        "seeds": [2],
    }
    assert merged(base, {"model": {"name": "mlp"}})["model"] == {"name": "mlp", "gates": False}
    assert base["model"]["head"] == "pool"


def test_a_study_extends_another_and_a_change_reaches_what_extends_the_changed(project):
    project.add_study("big", BASE)
    project.add_study("small", "extends: big\nexperiments: {first: {train: {steps: 10}}}")
    plan = project.plan
    second = plan.experiment("small", "second")
    assert (second.train, second.seeds) == ({"steps": 10, "lr": 0.5}, (7,))
    assert plan.study("small").figures == plan.study("big").figures
    assert plan.experiment("big", "second").train["steps"] == 100


def test_a_project_may_have_its_own_study_called_paper(project):
    project.add_study("paper", BASE)
    assert list(project.plan.study("paper").experiments) == ["first", "second"]
    assert "waterbirds" in project.plan.study("paper_cpu").experiments


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: qiuck", "did you mean 'quick'"),
        ("extends: mine", "extending itself"),
        ("experiments: {a: {extends: b}, b: {extends: a}}", "extending itself"),
        ("experiments: {a: {extends: quick.fcmnis}}", "did you mean 'quick.fcmnist'"),
    ],
)
def test_a_wrong_extends_is_named(project, text, message):
    project.add_study("mine", text)
    with pytest.raises(UserError, match=message):
        _ = project.plan


def test_the_site_is_described_in_one_screen_or_two(tmp_path):
    init_project(tmp_path)
    site = tmp_path / "config.yaml"
    assert len(site.read_text().splitlines()) <= 90
    assert not {"studies", "datasets", "methods"} & set(read_yaml(site))


def test_a_whole_study_in_the_config_wins_and_a_part_of_one_adjusts(project):
    project.edit({"studies": {"example": {"experiments": {"first": {"seeds": [7]}}}}})
    first = project.plan.experiment("example", "first")
    assert (first.seeds, first.dataset) == ((7,), "colored_digits")
    project.only(example={"experiments": {"other": {"extends": "quick.fcmnist"}}})
    assert list(project.plan.config.studies["example"].experiments) == ["other"]


def test_two_files_may_not_give_one_name_two_meanings(project):
    project.add_study("more", "datasets: {colored_digits: {builder: rotated_mnist}}")
    with pytest.raises(UserError, match=r"example.yaml and .*more.yaml both define"):
        _ = project.plan


@pytest.mark.slow
def test_a_new_project_holds_none_of_our_code_and_builds_its_own_study(project):
    files = [str(path.relative_to(project.folder)) for path in project.folder.rglob("*.*")]
    assert not [name for name in files if name.endswith((".py", ".smk"))]
    rules, runs = project.planned()
    assert len(runs) == 12 and not rules["fetch"]
