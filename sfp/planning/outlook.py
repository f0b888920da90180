"""What is left to do for a target: its runs, GPU-hours, downloads and disk, and how to say so."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfp.data.sources.catalog import SOURCES
from sfp.devices.gpus import visible_gpus
from sfp.planning.costs import (
    FAMILIES,
    USUAL_SIDE,
    Costs,
    Extent,
    checkpoint_megabytes,
    is_head,
    stored_megabytes,
)
from sfp.planning.plan import Plan
from sfp.planning.targets import Target, experiments_behind, whole_figure, whole_study
from sfp.specs.run import RunSpec
from sfp.store.freshness import features_folder, has_features, is_finished
from sfp.store.weights import weights_file

RUNS_AT_ONCE = 100  # as in the Slurm profile
# A study that needs more than either is not for a machine without a GPU.
LAPTOP_DOWNLOAD_MEGABYTES = 10_000
LAPTOP_GPU_HOURS = 10
MOST_SEARCH_LINES = 3
LEAST_HOURS = 0.001  # that are printed for any work: starting torch takes that long


@dataclass(frozen=True)
class Outlook:
    """What a target still needs. Runs are counted with their earlier stages."""

    runs: int
    unfinished: int
    gpu_hours: float
    gpu_hours_by_view: dict[str, float]  # of each figure or table, if it alone is asked for
    device: str  # that those hours assume
    downloads: dict[str, int]  # megabytes, by source
    disk_megabytes: int
    checkpoint_megabytes: int  # of the runs that can be training at once

    @property
    def is_heavy(self) -> bool:
        """Whether it is too much for a machine without a GPU."""
        downloads_much = sum(self.downloads.values()) > LAPTOP_DOWNLOAD_MEGABYTES
        return downloads_much or self.gpu_hours > LAPTOP_GPU_HOURS

    def lines(self) -> list[str]:
        """Put it in words: the whole, then each figure and table, then disk and downloads."""
        runs = f"{self.unfinished} of {self.runs} runs to train (stages included)"
        lines = [f"{runs}, {_hours(self.gpu_hours)} in all"]
        if not self.unfinished:
            return lines
        lines.append(f"Hours assume {self.device}.")
        lines += [f"  {view}: {_hours(hours)}" for view, hours in self.gpu_hours_by_view.items()]
        lines.append(
            f"It needs about {_size(self.disk_megabytes)} more disk, "
            f"and up to {_size(self.checkpoint_megabytes)} of checkpoints meanwhile."
        )
        if self.downloads:
            sizes = [f"{name} {_size(megabytes)}" for name, megabytes in self.downloads.items()]
            lines.append(f"Downloads, unless found in data_dir: {', '.join(sizes)}")
        return lines


def outlook(plan: Plan, study: str, results: Path) -> Outlook:
    """Work out what a whole study still needs."""
    return outlook_of(plan, whole_study(study, plan.study(study)), results)


def outlook_of(plan: Plan, target: Target, results: Path, stale: Collection[str] = ()) -> Outlook:
    """Work out what a target still needs.

    Args:
        plan: The project's plan.
        target: What is asked for.
        results: The folder of results.
        stale: The names of runs that look finished, but whose data or weights are out of date.
    """
    costs = Costs(plan, results)
    runs_of = {name: plan.runs(target.study, [name]) for name in target.experiments}
    runs = {name: run for own in runs_of.values() for name, run in own.items()}
    unfinished = {
        name: run for name, run in runs.items() if name in stale or not is_finished(run, results)
    }
    seconds = {name: costs.seconds(run) for name, run in unfinished.items()}

    def gpu_hours(experiments: Iterable[str]) -> float:
        names = {name for experiment in experiments for name in runs_of[experiment]}
        left = names & unfinished.keys()
        training = sum(seconds[name] for name in left)
        features = _feature_seconds([unfinished[name] for name in left], costs)
        return (training + features) / 3600

    unbuilt = {run.data for run in runs.values() if not (results / "data" / run.data).exists()}
    recipes = [recipe for folder, recipe in plan.recipes().items() if folder in unbuilt]
    downloads = _source_sizes([name for recipe in recipes for name in recipe.sources], results)
    downloads |= _weight_sizes(unfinished.values(), results)
    dataset_megabytes = sum(Extent(*recipe.extent).megabytes for recipe in recipes)
    run_megabytes = sum(map(stored_megabytes, unfinished.values()))
    checkpoints = sorted(map(checkpoint_megabytes, unfinished.values()), reverse=True)
    views = _experiments_by_view(plan, target)
    return Outlook(
        runs=len(runs),
        unfinished=len(unfinished),
        gpu_hours=gpu_hours(target.experiments),
        gpu_hours_by_view={view: gpu_hours(experiments) for view, experiments in views.items()},
        device=_assumed_device(unfinished.values(), costs),
        downloads=downloads,
        disk_megabytes=sum(downloads.values()) + dataset_megabytes + run_megabytes,
        checkpoint_megabytes=sum(checkpoints[:RUNS_AT_ONCE]),
    )


def laptop_warning(target: Target, ahead: Outlook) -> str:
    """Return a warning if this machine has no GPU and the target needs one, and otherwise ""."""
    if not ahead.is_heavy or visible_gpus():
        return ""
    return (
        f"'{target.name}' is meant for a GPU cluster (snakemake --profile slurm), and this machine "
        "has no GPU: here it could take weeks or months.\n"
        "For the paper's figures at a size for two cores: snakemake paper_cpu --cores 2\n"
        "To try the pipeline in minutes: snakemake quick --cores 2"
    )


def too_large_for_the_gpu(
    plan: Plan, study: str, results: Path, experiments: Iterable[str] | None = None
) -> list[str]:
    """Return a note for each experiment that may need more memory than its GPU has."""
    costs = Costs(plan, results)
    notes = []
    for name in plan.trained(study, experiments):
        first_seeds = [trial.runs[0] for trial in plan.trials(study, name)]
        needed = max(costs.gpu_gigabytes(stage) for run in first_seeds for stage in run.lineage())
        room = plan.config.cluster.gpu_memory_gb
        if needed > room:
            notes.append(
                f"{study}.{name} may need {needed:.0f} GiB of GPU memory, and "
                f"cluster.gpu_memory_gb is {room:g}. Raise its train.passes, lower its "
                "train.batch_size or train.image_size, or use a larger GPU."
            )
    return notes


def search_costs(plan: Plan, target: Target, results: Path) -> list[str]:
    """Say what each search costs beside its final runs alone. Many are said in one line."""
    costs = Costs(plan, results)
    study = target.study
    factors = {
        name: _search_factor(plan, study, name, costs)
        for name in plan.trained(study, target.experiments)
        if any(trial.point for trial in plan.trials(study, name))
    }
    if len(factors) > MOST_SEARCH_LINES:
        span = f"{min(factors.values()):.1f} to {max(factors.values()):.1f}"
        return [f"{len(factors)} experiments search, at {span} times the cost of no search"]
    lines = []
    for name, factor in factors.items():
        how_often = "once" if plan.experiment(study, name).search_seed else "for each seed"
        lines.append(
            f"{name}: searches {how_often}; {len(plan.runs(study, [name]))} runs with their "
            f"stages, about {factor:.1f} times the cost of no search"
        )
    return lines


def _search_factor(plan: Plan, study: str, name: str, costs: Costs) -> float:
    """Return an experiment's cost, as a multiple of what one point of its sweep would cost."""
    trials = plan.trials(study, name)
    one_point = {(trial.method, trial.runs[0].holdout): trial for trial in trials}
    final_runs = [run for trial in one_point.values() for run in trial.runs]
    final_stages = {stage.name: stage for run in final_runs for stage in run.lineage()}
    with_search = sum(map(costs.seconds, plan.runs(study, [name]).values()))
    return with_search / sum(map(costs.seconds, final_stages.values()))


def _experiments_by_view(plan: Plan, target: Target) -> dict[str, set[str]]:
    """Return the experiments behind each figure and table. A figure's parts count as one."""
    body = plan.study(target.study)
    by_view: dict[str, set[str]] = defaultdict(set)
    for name in target.figures:
        by_view[whole_figure(name)].update(experiments_behind(body, figures=[name], tables=[]))
    for name in target.tables:
        by_view[name].update(experiments_behind(body, figures=[], tables=[name]))
    return by_view


def _feature_seconds(runs: Iterable[RunSpec], costs: Costs) -> float:
    """Return the time to compute the frozen features that these runs need and that are not here."""
    by_features = {features_folder(run, costs.results): run for run in runs if is_head(run)}
    lacking = [run for run in by_features.values() if not has_features(run, costs.results)]
    return sum(map(costs.feature_seconds, lacking))


def _assumed_device(runs: Iterable[RunSpec], costs: Costs) -> str:
    """Name the device that the estimate of these runs rests on."""
    images_a_second = 1e6 / (USUAL_SIDE**2 * FAMILIES["resnet50"].seconds)
    guess = f"a GPU like a V100, which trains ResNet-50 on {images_a_second:.0f} images a second"
    is_measured = [costs.measurement(run) is not None for run in runs if not is_head(run)]
    if not any(is_measured):
        return guess
    measured = f"the device that sfp doctor timed ({costs.measured_on})"
    if all(is_measured):
        return measured
    return f"{measured}, and for other networks {guess}"


def _source_sizes(sources: Iterable[str], results: Path) -> dict[str, int]:
    """Return the megabytes of each of these sources that has not been fetched."""
    return {
        name: sum(download.megabytes for download in SOURCES[name].downloads)
        for name in sources
        if not (results / "raw" / f"{name}.json").exists()
    }


def _weight_sizes(runs: Iterable[RunSpec], results: Path) -> dict[str, int]:
    """Return the megabytes of the pretrained weights that these runs need and that are not here."""
    sizes = {}
    for key in sorted({run.model.weights for run in runs if run.model.weights}):
        family = re.split(r"[.-]", key)[0]  # as in resnet18.tv_in1k, or backbone-NAME
        if family in FAMILIES and not weights_file(key, results).exists():
            sizes[key] = FAMILIES[family].megabytes
    return sizes


def _hours(hours: float) -> str:
    """Word a number of GPU-hours, with at least two significant digits."""
    if hours >= 10:
        return f"about {hours:.0f} GPU-hours"
    if hours:
        hours = max(hours, LEAST_HOURS)
    figure = np.format_float_positional(hours, precision=2, fractional=False, trim="-")
    return f"about {figure} GPU-hours"


def _size(megabytes: int) -> str:
    if megabytes >= 1000:
        return f"{megabytes / 1000:.1f} GB"
    return f"{megabytes} MB"
