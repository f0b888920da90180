import math
from pathlib import Path

import pytest
import torch

from sfp import UserError
from sfp.models.network import Network
from sfp.planning.costs import FAMILIES, too_large_for_the_gpu
from sfp.planning.jobs import Jobs
from sfp.planning.plan import Plan
from sfp.planning.project import read_plan
from sfp.planning.training_jobs import TrainingJobs
from sfp.planning.yaml_files import read_yaml
from sfp.specs.model import ModelSpec
from tests.helpers import ROOT, run_command


def plan_with(top=None, **experiment):
    base = {"dataset": "fcmnist_5k", "methods": ["ERM"], "train": {"steps": 5}}
    return read_plan(
        ROOT, [{"studies": {"s": {"experiments": {"e": base | experiment}}}}, top or {}]
    )


def first_runs(**experiment):
    return [trial.runs[0] for trial in plan_with(**experiment).trials("s", "e")]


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
        ({}, {"search": {"budget": 4}}, "ERM has nothing to search"),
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
        ("sfp_update", "irm"),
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


def test_a_frozen_plan_names_the_same_runs(tmp_path):
    plan = read_plan(ROOT)
    thawed = Plan.thaw(plan.freeze(tmp_path))
    for study in plan.config.studies:
        assert list(thawed.runs(study)) == list(plan.runs(study))


def test_no_reported_seed_is_a_tuning_seed():
    plan = read_plan(ROOT)
    tuning, reported = set(), set()
    for study, body in plan.config.studies.items():
        for name, each in body.experiments.items():
            (tuning if study == "tuning" or name == "rate" else reported).update(each.seeds)
            tuning.add(each.search_seed)
    assert {100, 1000} <= tuning and not tuning & reported


def test_yaml_faults_name_their_line(tmp_path):
    for text, message in (
        ("a: 1\na: 2\n", "line 2: the key 'a' appears twice"),
        ("a:\n\tb: 2", "line 2: a tab"),
        ("a:\n\u00a0 b: 2", "line 2: a non-breaking space"),
        ("a: 1\nb:\u00a02", "line 2: a non-breaking space"),
        (
            "a0: &a0 [1, 1]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases",
        ),
        ("a: &a [*a]", "aliases"),
    ):
        (tmp_path / "c.yaml").write_text(text)
        with pytest.raises(UserError, match=message):
            read_yaml(tmp_path / "c.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_another_way_reads_the_same(tmp_path, encoding):
    text = (ROOT / "config.yaml").read_text().replace("\n", "\r\n")
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    assert read_yaml(tmp_path / "c.yaml") == read_yaml(ROOT / "config.yaml")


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


def test_resources_suit_the_dataset_and_grow_on_retry(tmp_path, monkeypatch):
    jobs = Jobs(read_plan(ROOT))
    monkeypatch.chdir(tmp_path)
    small, large = (
        Path(jobs.markers(*names)[0]).stem for names in (("quick", "fcmnist"), ("paper", "celeba"))
    )
    assert jobs.job_memory(small, 1) < jobs.job_memory(small, 2)
    assert jobs.training[small].megabytes < jobs.training[large].megabytes
    assert jobs.job_minutes(small, 1) < jobs.job_minutes(small, 2) < jobs.job_minutes(large, 1)
    assert jobs.job_minutes(large, 9) == 2880


@pytest.mark.parametrize(("seconds", "sizes"), [(1, [12]), (200, [4, 4, 4]), (500, [2] * 6)])
def test_small_runs_share_a_job_and_larger_ones_are_cut_by_stage(tmp_path, seconds, sizes):
    plan = plan_with(methods=["MRM"], seeds=[0, 1, 2, 3])
    jobs, runs = TrainingJobs(plan, tmp_path), plan.runs("s").values()
    jobs.costs.seconds = lambda run: seconds
    jobs.of("s")
    found = [job.specs(tmp_path) for job in jobs._jobs.values()]
    assert list(map(len, found)) == sizes
    names = [run.name for batch in found for run in batch]
    assert all(names.index(p.name) < names.index(r.name) for r in runs for p in r.parents.values())


def test_planning_and_help_import_nothing_heavy():
    modules = "sfp.cli.jobs, sfp.planning.jobs, sfp.planning.notices, sfp.training.runner"
    code = (
        f"import sys, {modules}; from sfp.planning.project import read_plan; plan = read_plan()\n"
        "[plan.runs(study) for study in plan.config.studies]\n"
        "print({'torch', 'pandas', 'snakemake'} & set(sys.modules))"
    )
    assert run_command("python", "-c", code, cwd=ROOT).strip() == "set()"
    code = "import sys, sfp.report.page, sfp.report.figures.bars; print('torch' in sys.modules)"
    assert run_command("python", "-c", code, cwd=ROOT).strip() == "False"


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
    assert not plan_with(extends="digits.fcmnist").notes("s", "e")


def test_only_the_authors_batch_exceeds_16_gib_and_a_larger_batch_is_named(tmp_path):
    plan = read_plan(ROOT)
    named = [note.split()[0] for note in too_large_for_the_gpu(plan, "paper", tmp_path)]
    batches = {plan.experiment(*name.split(".")).train["batch_size"] for name in named}
    assert batches == {10_000}
    plan = plan_with(
        extends="paper.waterbirds", dataset="waterbirds", train={"batch_size": 256, "steps": None}
    )
    assert "train.batch_size" in too_large_for_the_gpu(plan, "s", tmp_path)[0]


@pytest.mark.parametrize(
    ("model", "side"), [({"name": "resnet50"}, 224), ({"name": "wrn16_2"}, 64)]
)
def test_the_memory_estimate_covers_what_autograd_keeps(model, side):
    kept = {}

    def count(tensor):
        kept[tensor.untyped_storage()._cdata] = tensor.untyped_storage().nbytes()
        return tensor

    with (
        torch.device("meta"),
        torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor),
    ):
        logits = Network(ModelSpec(**model), 3, side, 2)(torch.zeros(128, 3, side, side))
    estimate = FAMILIES[model["name"]].bytes_per_pixel * len(logits) * side**2
    assert sum(kept.values()) == pytest.approx(estimate, rel=0.02)
