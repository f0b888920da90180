"""What is left to do for a target: its runs, GPU-hours, downloads and disk, and how to say so."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfp.devices.gpus import visible_gpus
from sfp.planning.costs import Costs
from sfp.planning.plan import Plan
from sfp.planning.remaining import Remaining
from sfp.planning.targets import Target, experiments_behind, whole_figure, whole_study

# A study that needs more than either is not for a machine without a GPU.
LAPTOP_DOWNLOAD_MEGABYTES = 10_000
LAPTOP_GPU_HOURS = 10
LEAST_HOURS = 0.001  # that are printed for any work: starting torch takes that long
VIEWS_ON_A_LINE = 3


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
        views = [f"{view}: {_hours(hours)}" for view, hours in self.gpu_hours_by_view.items()]
        for start in range(0, len(views), VIEWS_ON_A_LINE):
            lines.append("  " + "; ".join(views[start : start + VIEWS_ON_A_LINE]))
        lines.append(
            f"It needs about {_size(self.disk_megabytes)} more disk, "
            f"and up to {_size(self.checkpoint_megabytes)} of checkpoints meanwhile."
        )
        sizes = []
        for name, megabytes in self.downloads.items():
            sizes.append(f"{name} {_size(megabytes)}")
        if sizes:
            lines.append("Downloads, unless found in data_dir: " + ", ".join(sizes))
        return lines


def outlook(plan: Plan, study: str, results: Path) -> Outlook:
    """Work out what a whole study still needs."""
    target = whole_study(study, plan.study(study))
    return outlook_of(plan, target, results)


def outlook_of(plan: Plan, target: Target, results: Path, stale: Collection[str] = ()) -> Outlook:
    """Work out what a target still needs. Runs named in `stale` count as unfinished."""
    remaining = Remaining(plan, target, results, stale)
    by_view = {}
    for view, experiments in _experiments_by_view(plan, target).items():
        by_view[view] = remaining.gpu_hours(experiments)
    return Outlook(
        runs=len(remaining.runs),
        unfinished=len(remaining.unfinished),
        gpu_hours=remaining.gpu_hours(target.experiments),
        gpu_hours_by_view=by_view,
        device=remaining.assumed_device(),
        downloads=remaining.downloads(),
        disk_megabytes=remaining.disk_megabytes(),
        checkpoint_megabytes=remaining.checkpoint_megabytes(),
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
    room = plan.config.cluster.gpu_memory_gb
    notes = []
    for name in plan.trained(study, experiments):
        stages = []
        for trial in plan.trials(study, name):
            stages += trial.runs[0].lineage()  # every seed needs the same
        needed = max(map(costs.gpu_gigabytes, stages))
        if needed > room:
            notes.append(
                f"{study}.{name} may need {needed:.0f} GiB of GPU memory, and "
                f"cluster.gpu_memory_gb is {room:g}. Raise its train.passes, lower its "
                "train.batch_size or train.image_size, or use a larger GPU."
            )
    return notes


def _experiments_by_view(plan: Plan, target: Target) -> dict[str, set[str]]:
    """Return the experiments behind each figure and table. A figure's parts count as one."""
    body = plan.study(target.study)
    by_view: dict[str, set[str]] = defaultdict(set)
    for name in target.figures:
        experiments = experiments_behind(body, figures=[name], tables=[])
        by_view[whole_figure(name)].update(experiments)
    for name in target.tables:
        experiments = experiments_behind(body, figures=[], tables=[name])
        by_view[name].update(experiments)
    return by_view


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
