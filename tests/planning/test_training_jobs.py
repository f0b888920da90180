"""How runs are joined into jobs, and what those ask for."""

from pathlib import Path

import pytest
import torch

from sfp.models.network import Network
from sfp.planning import resources
from sfp.planning.costs import FAMILIES
from sfp.planning.outlook import too_large_for_the_gpu
from sfp.planning.training_jobs import TrainingJob, TrainingJobs
from sfp.specs.model import ModelSpec
from tests.dags import RecordingDag

SMALL = {"dataset": "fcmnist_5k", "methods": ["MRM"], "train": {"steps": 5}}


def planned_jobs(plan, results, study, experiments=None, seconds=None, is_launch=False):
    """Return the jobs of some experiments by their markers, each run taking `seconds`."""
    jobs = TrainingJobs(plan, results, RecordingDag(is_launch))
    if seconds:
        jobs.costs.seconds = lambda run: seconds
    return {marker: jobs[Path(marker).stem] for marker in jobs.markers(study, experiments)}


@pytest.mark.parametrize(
    ("seconds", "runs_per_job", "sizes"),
    [(1, None, [12]), (200, None, [4, 4, 4]), (500, None, [2] * 6), (1, 3, [3, 1] * 3)],
)
def test_small_runs_share_a_job_and_larger_ones_are_cut_by_stage(
    project, seconds, runs_per_job, sizes
):
    project.only(s={"experiments": {"e": SMALL | {"seeds": [0, 1, 2, 3]}}})
    project.edit({"compute": {"runs_per_job": runs_per_job}})
    jobs = planned_jobs(project.plan, project.results, "s", seconds=seconds)
    assert sorted(len(job.runs) for job in jobs.values()) == sorted(sizes)


@pytest.mark.parametrize("seconds", [1, 200, 500])
def test_each_run_is_in_one_job_which_waits_for_its_parents(project, seconds):
    experiments = {
        "pruned": SMALL | {"seeds": [0, 1, 2]},
        "plain": SMALL | {"methods": ["ERM"], "seeds": [1, 2, 3]},
        "again": SMALL | {"seeds": [2]},
    }
    project.only(s={"experiments": experiments})
    plan = project.plan
    jobs = planned_jobs(plan, project.results, "s", seconds=seconds)
    placed = [(run, marker) for marker, job in jobs.items() for run in job.specs(project.results)]
    names = [run.name for run, _ in placed]
    assert sorted(names) == sorted(plan.runs("s"))
    marker_of = {run.name: marker for run, marker in placed}
    for run, marker in placed:
        for parent in run.parents.values():
            if marker_of[parent.name] == marker:
                assert names.index(parent.name) < names.index(run.name)
            else:
                assert marker_of[parent.name] in jobs[marker].inputs


def test_only_a_launch_stores_its_jobs(project):
    project.only(s={"experiments": {"e": SMALL}})
    planned_jobs(project.plan, project.results, "s")
    assert not project.results.exists()
    ((marker, job),) = planned_jobs(project.plan, project.results, "s", is_launch=True).items()
    assert TrainingJob.read(Path(marker).with_suffix(".json")) == job
    assert job.label == "s.e"


def test_resources_suit_the_dataset_and_grow_on_retry(project):
    photographs = {"dataset": "celeba", "methods": ["ERM"], "model": {"name": "resnet50"}}
    project.only(
        s={"experiments": {"small": SMALL, "large": photographs | {"train": {"epochs": 5}}}}
    )
    plan = project.plan
    small, *_ = planned_jobs(plan, project.results, "s", ["small"]).values()
    large, *_ = planned_jobs(plan, project.results, "s", ["large"]).values()
    assert small.megabytes < large.megabytes
    assert resources.training_megabytes(small, 2) == 2 * resources.training_megabytes(small, 1)
    minutes = [
        resources.training_minutes(plan.config, job, attempt)
        for job, attempt in ((small, 1), (small, 2), (large, 1), (large, 9))
    ]
    assert minutes == sorted(set(minutes))
    assert minutes[-1] == 2880


def test_a_batch_that_is_too_large_is_named_until_it_goes_through_in_parts(project):
    train = {"steps": 5, "batch_size": 256}
    experiment = {"dataset": "waterbirds", "methods": ["ERM"], "model": {"name": "resnet50"}}
    project.only(s={"experiments": {"e": experiment | {"train": train}}})
    (note,) = too_large_for_the_gpu(project.plan, "s", project.results)
    assert "s.e may need 29 GiB" in note  # 256 x 224 x 224 x 1995 x 1.15 bytes, and 1.2 GiB
    assert "train.batch_size" in note
    project.only(s={"experiments": {"e": experiment | {"train": train | {"passes": 2}}}})
    assert not too_large_for_the_gpu(project.plan, "s", project.results)


@pytest.mark.parametrize(("name", "side"), [("resnet50", 224), ("wrn16_2", 64)])
def test_the_memory_estimate_covers_what_autograd_keeps(name, side):
    kept = {}

    def count(tensor):
        storage = tensor.untyped_storage()
        kept[storage._cdata] = storage.nbytes()
        return tensor

    hooks = torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor)
    with torch.device("meta"), hooks:
        logits = Network(ModelSpec(name=name), 3, side, 2)(torch.zeros(128, 3, side, side))
    estimate = FAMILIES[name].bytes_per_pixel * len(logits) * side**2
    assert sum(kept.values()) == pytest.approx(estimate, rel=0.02)
