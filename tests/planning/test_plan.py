"""From an experiment to its runs: composing methods, searching, and naming."""

import math

import pytest

from sfp import RunSpec, UserError
from sfp.planning.plan import Plan
from sfp.specs.naming import identity
from sfp.specs.shortening import shortened, with_few_steps
from sfp.specs.train import TrainSpec
from tests.helpers import run_command
from tests.planning.plans import first_runs, plan_with, shipped_plan

PRETRAINED = {"name": "resnet18", "pretrained": "resnet18.tv_in1k"}
WITH_AUTHORS = ["ERM", "SFP-authors"]


@pytest.mark.parametrize(
    ("top", "experiment", "message"),
    [
        ({"data_dri": "x"}, {}, "config: unknown key 'data_dri'; did you mean 'data_dir'"),
        (
            {},
            {"methods": ["SPF"]},
            "experiments.e.methods: unknown method 'SPF'; did you mean 'SFP'",
        ),
        ({}, {"methods": ["SFP+MRM"]}, "one structure with one objective"),
        ({}, {"train": {"steps": 5, "lrr": 1}}, "at train: unknown key 'lrr'; did you mean 'lr'"),
        ({}, {"model": {"name": "resnet81"}}, "did you mean 'resnet18'"),
        ({}, {"methods": ["SFP+IRM"], "settings": {"IRM+SFP": {}}}, "as in methods: 'SFP\\+IRM'"),
        ({}, {"seeds": [1, 1]}, "twice"),
        ({}, {"sweep": {"all": {f"train.{key}": [1] * 100 for key in "abc"}}}, "3,000,000 runs"),
        ({}, {"sweep": {"all": {"train.lr": {"low": 1, "high": 2}}}}, "needs search"),
        ({}, {"search": {"budget": 4, "default_ranges": False}}, "ERM has nothing to search"),
        ({}, {"search": {"budget": 4, "length": 0.5}}, "length needs once"),
        ({}, {"methods": WITH_AUTHORS, "model": PRETRAINED}, "destroys a pretrained"),
        ({}, {"methods": WITH_AUTHORS, "model": {"gate": "scaling"}}, "share one network"),
        ({}, {"methods": WITH_AUTHORS, "model": {"gates": False}}, "share one network"),
        (
            {},
            {"methods": ["ERM", "SFP"], "settings": {"SFP": {"model": {"gate": "authors"}}}},
            "ERM and SFP have different gates",
        ),
        ({}, {"methods": ["DRO"], "train": {"steps": 5, "passes": 2}}, "whole batch at once"),
        ({}, {"train": {"steps": 5, "test_images": 9}}, "every test image"),
        ({}, {"selection": "orcale"}, "did you mean 'oracle'"),
        ({}, {"settings": {"ERN": {}}}, "did you mean 'ERM'"),
        ({}, {"methods": ["SFP"], "model": {"gates": False}}, "needs gates"),
        ({}, {"model": {"name": "resnet18", "pretrained": "w.pth"}}, "Pickled weights"),
        (
            {"datasets": {"fcmnist_5k": {"bias": [1.2, 0]}}},
            {},
            r"datasets.fcmnist_5k.bias.0: .* 1, not 1.2",
        ),
    ],
)
def test_a_mistake_gives_its_place_and_the_nearest_name(top, experiment, message):
    with pytest.raises(UserError, match=message) as caught:
        plan_with(top, **experiment)
    assert "\n" not in str(caught.value)


def test_pairs_compose_from_yaml():
    runs = first_runs(
        methods=["SFP+IRM", "DRO+MRM", "SparseIRM+VREx", "VREx+SparseIRM", "SparseIRM"]
    )
    assert [(run.structure.name, run.objective.name) for run in runs] == [
        ("sfp_cut", "irm"),
        ("mrm", "dro"),
        ("sparse", "vrex"),
        ("sparse", "vrex"),
        ("sparse", "irm"),
    ]


def test_identity_ignores_spelling_labels_and_resources():
    (run,) = first_runs(train={"steps": 5, "lr": 0.001})
    top = {"methods": {"Mine": {}}, "compute": {"threads": 8}, "data_dir": "elsewhere"}
    other = plan_with(top, methods=["Mine"], train={"lr": "1e-3", "steps": "5"})
    assert other.trials("s", "e")[0].runs[0].name == run.name
    assert first_runs(train={"steps": 5, "lr": 0.002})[0].name != run.name


def test_a_sweep_is_a_grid():
    runs = first_runs(
        methods=["ERM", "SFP"],
        sweep={"all": {"train.lr": [1, 2]}, "SFP": {"structure.eta": [3, 4]}},
    )
    assert [(run.train.lr, getattr(run.structure, "eta", None)) for run in runs] == [
        (1, None),
        (2, None),
        (1, 3),
        (1, 4),
        (2, 3),
        (2, 4),
    ]


@pytest.mark.parametrize(
    "written",
    [
        {"train": {"steps": 5, "l2": 0, "scored_images": 2500, "passes": 1, "milestones": []}},
        {"train": {"steps": 5, "warm_up": 0.05, "backbone_lr": 0.1, "lr": None}},
        {"model": {"gate": "scaling", "relu_first": False, "strides": [2, 2, 2], "frozen": False}},
        {"settings": {"SFP-C": {"structure": {"layers": "all", "split": {"linear": "auto"}}}}},
    ],
)
def test_writing_a_default_out_changes_no_name(written):
    methods = ["ERM", "MRM", "SFP-C"]
    plain = [run.name for run in first_runs(methods=methods)]
    assert [run.name for run in first_runs(methods=methods, **written)] == plain


def test_a_new_setting_is_listed_nowhere_and_counts_once_it_is_changed():
    class Later(TrainSpec):
        novelty: float = 0

    assert identity(Later(steps=5)) == identity(TrainSpec(steps=5))
    assert identity(Later(steps=5, novelty=1))["novelty"] == 1


@pytest.mark.parametrize("study", ["quick", "authors", "ranking"])
def test_a_frozen_plan_names_the_same_runs(tmp_path, study):
    thawed = Plan.thaw(shipped_plan().freeze(tmp_path))
    assert list(thawed.runs(study)) == list(shipped_plan().runs(study))


def test_a_method_with_the_authors_gate_gives_it_to_every_rival():
    runs = first_runs(methods=["ERM", "MOD", "SFP", "SFP-authors"])
    assert {run.model.gate for run in runs} == {"authors"}
    assert [run.structure.name for run in runs] == ["dense", "mod", "sfp_cut", "sfp_authors"]
    on_purpose = first_runs(methods=WITH_AUTHORS, model=PRETRAINED | {"gate": "authors"})
    assert {run.model.gate for run in on_purpose} == {"authors"}


def test_sfp_and_mod_follow_the_experiments_gate():
    runs = first_runs(methods=["ERM", "MOD", "SFP"])
    assert {run.model.gate for run in runs} == {"scaling"}
    assert [run.structure.name for run in runs] == ["dense", "mod_cut", "sfp_cut"]


def test_a_budget_alone_searches_the_rate_and_each_methods_own_ranges():
    plan = plan_with(methods=["ERM", "SFP+DRO"], search={"budget": 8})
    assert list(plan.space("s", "e", "ERM")) == ["train.lr"]
    space = plan.space("s", "e", "SFP+DRO")
    assert list(space) == ["train.lr", "objective.step_size", "structure.eta"]
    assert (space["train.lr"].low, space["train.lr"].high) == (0.01, 1)
    assert [trial.method for trial in plan.trials("s", "e")] == ["ERM"] * 8 + ["SFP+DRO"] * 8


def test_a_sweep_replaces_the_default_ranges_unless_they_are_asked_for():
    def space(**search):
        sweep = {"all": {"train.lr": [1, 2]}}
        return plan_with(methods=["DRO"], sweep=sweep, search=search).space("s", "e", "DRO")

    assert space(budget=2) == {"train.lr": [1, 2]}
    both = space(budget=2, default_ranges=True)
    assert both["train.lr"] == [1, 2] and "objective.step_size" in both


def test_a_short_search_shortens_its_own_runs_and_not_the_winners():
    plan = plan_with(
        methods=["IRM"], train={"steps": 1000}, search={"budget": 2, "once": True, "length": 0.25}
    )
    for trial in plan.trials("s", "e"):
        assert (trial.search_run.train.steps, trial.search_run.objective.start_step) == (250, 125)
        assert {(run.train.steps, run.objective.start_step) for run in trial.runs} == {(1000, 500)}
        assert trial.search_run.train.lr == trial.runs[0].train.lr


def test_only_settings_that_say_they_count_steps_are_shortened():
    plugin = {"file": "f", "cls": "C", "options": {"footsteps": 99}}
    run = RunSpec(train={"epochs": 8}, objective=plugin, structure={"name": "sfp_c"})
    assert shortened(run, 0.25).train.epochs == 2
    assert shortened(run, 0.25).structure == run.structure
    brief = with_few_steps(run, 4)
    assert (brief.train.steps, brief.structure.split.steps) == (4, 4)
    assert brief.objective.options == {"footsteps": 99}


def test_an_experiment_that_is_left_out_or_lacks_its_source_has_no_runs():
    assert not plan_with(left_out="too large").runs("s")
    plan = plan_with(dataset="pacs")
    assert plan.runs("s")
    plan.unavailable.add("pacs")
    assert not plan.runs("s")
    assert plan.why_left_out("s", "e") == "pacs could not be had"


@pytest.mark.parametrize(
    ("cluster", "wanted"),
    [
        ({}, {"gpu": 1}),
        (
            {"gpu_model": "a100", "partition": "p"},
            {"gpu": 1, "gpu_model": "a100", "slurm_partition": "p"},
        ),
        (
            {"gpu_model": "a100", "gpu_flag": "gres", "gpu_partition": "g"},
            {"gres": "gpu:a100:1", "slurm_partition": "g"},
        ),
        ({"gpu_flag": "none"}, {}),
    ],
)
def test_gpu_requests(cluster, wanted):
    assert plan_with({"cluster": cluster}).config.cluster.gpu_resources() == wanted


@pytest.mark.slow
def test_planning_and_help_import_nothing_heavy(project):
    code = """
import sys, sfp.cli.jobs, sfp.planning.jobs, sfp.planning.notices, sfp.training.runner
from sfp.planning.project import read_plan
plan = read_plan()
for study in plan.config.studies:
    plan.runs(study)
print({'torch', 'pandas', 'snakemake'} & set(sys.modules))
import sfp.report.study, sfp.report.figures.kinds
print('torch' in sys.modules)
"""
    assert run_command("python", "-c", code, cwd=project.folder).split() == ["set()", "False"]


def test_a_pairs_objective_replaces_sparse_irms_own_and_keeps_shared_settings():
    settings = {"all": {"objective": {"weight": 3}}, "SparseIRM": {"objective": {"start_step": 1}}}
    (run,) = first_runs(methods=["SparseIRM+VREx"], settings=settings)
    assert (run.objective.weight, run.objective.start_step) == (3, 500)
    assert first_runs(methods=["SparseIRM+ERM"])[0].objective.name == "erm"


def test_a_plugin_pairs_with_sparse_irm_and_its_options_are_numbers(tmp_path):
    (tmp_path / "m.py").write_text("class Mine: pass")
    mine = {"file": str(tmp_path / "m.py"), "cls": "Mine", "options": {"w": "1e-3", "x": "007"}}
    plan = plan_with({"methods": {"Mine": {"objective": mine}}}, methods=["SparseIRM+Mine"])
    assert plan.trials("s", "e")[0].runs[0].objective.options == {"w": 0.001, "x": "007"}


def test_another_model_loses_no_setting_unnoticed():
    model = {"name": "convnet", "head": "pool", "gates": False}
    runs = first_runs(model=model, sweep={"all": {"model.name": ["convnet", "mlp"]}})
    assert [run.model.gates for run in runs] == [False, False]
    model = {"name": "resnet18", "pretrained": "resnet18.a1_in1k"}
    with pytest.raises(UserError, match="change pretrained too"):
        first_runs(model=model, sweep={"all": {"model.name": ["resnet50"]}})


def test_a_larger_budget_keeps_its_points_and_every_method_gets_it():
    def searched(budget, seed=0):
        sweep = {
            "all": {"train.lr": {"low": 1e-4, "high": 1, "log": True}},
            "JTT": {"structure.upweight": {"low": 2, "high": 50, "integer": True}},
        }
        plan = plan_with(
            methods=["ERM", "JTT"], sweep=sweep, search={"budget": budget, "seed": seed}
        )
        return plan.trials("s", "e")

    few, many = searched(4), searched(10)
    assert [trial.method for trial in many] == ["ERM"] * 10 + ["JTT"] * 10
    assert few == many[:4] + many[10:14] != searched(4, seed=1)
    assert sorted(math.floor(math.log10(trial.point["train.lr"])) for trial in few[:4]) == [
        -4,
        -3,
        -2,
        -1,
    ]


def test_settings_that_reach_no_method_are_named_unless_inherited():
    plan = plan_with(methods=["SFP-C"], settings={"SFP": {"structure": {"eta": 1}}})
    assert "settings for SFP," in plan.notes("s", "e")[0]
    assert not plan_with(extends="quick.fcmnist").notes("s", "e")
