"""What a study still needs, for `sfp status` and the notice before a launch."""

import re
from pathlib import Path
from typing import NamedTuple

from sfp.data.sources.catalog import SOURCES
from sfp.planning.costs import FAMILIES, Costs, Extent, checkpoint_megabytes, stored_megabytes
from sfp.planning.plan import Plan
from sfp.store.identity import is_finished

LAPTOP_MEGABYTES = 10_000
AT_ONCE = 100  # runs, as in the Slurm profile


class Outlook(NamedTuple):
    runs: int
    unfinished: int
    downloads: dict[str, int]  # megabytes, by source
    disk_megabytes: int
    checkpoint_megabytes: int  # of the runs that can be training at once

    def __str__(self) -> str:
        listed = ", ".join(f"{name} {_size(size)}" for name, size in self.downloads.items())
        return (
            f"{self.unfinished} of {self.runs} runs to train (stages included); "
            f"about {_size(self.disk_megabytes)} more disk, "
            f"and up to {_size(self.checkpoint_megabytes)} of checkpoints meanwhile; "
            + (
                f"downloads, unless found in data_dir: {listed}"
                if listed
                else "nothing to download"
            )
        )

    @property
    def needs_a_cluster(self) -> bool:
        return self.disk_megabytes > LAPTOP_MEGABYTES


def outlook(plan: Plan, study: str, results: Path) -> Outlook:
    runs = plan.runs(study).values()
    unfinished = [run for run in runs if not is_finished(run, results)]
    unbuilt = {run.data for run in runs if not (results / "data" / run.data).exists()}
    recipes = [recipe for folder, recipe in plan.recipes().items() if folder in unbuilt]
    downloads = {
        source: sum(file.megabytes for file in SOURCES[source].downloads)
        for recipe in recipes
        for source in recipe.sources
        if not (results / "raw" / f"{source}.json").exists()
    }
    for key in sorted({run.model.weights or "" for run in unfinished}):
        family = re.split(r"[.-]", key)[0]
        if family in FAMILIES and not (results / "weights" / f"{key}.safetensors").exists():
            downloads[key] = FAMILIES[family][0]
    disk = sum(downloads.values()) + sum(Extent(*recipe.extent).megabytes for recipe in recipes)
    disk += sum(map(stored_megabytes, unfinished))
    largest = sorted(map(checkpoint_megabytes, unfinished), reverse=True)[:AT_ONCE]
    return Outlook(len(runs), len(unfinished), downloads, disk, sum(largest))


def too_large_for_the_gpu(plan: Plan, study: str, results: Path) -> list[str]:
    costs, room, notes = Costs(plan, results), plan.config.cluster.gpu_memory_gb, []
    for name in plan.config.studies[study].experiments:
        first_seeds = [run for trial in plan.trials(study, name) for run in trial.runs[0].lineage()]
        if (needed := max(map(costs.gpu_gigabytes, first_seeds))) > room:
            notes.append(
                f"{study}.{name} may need {needed:.0f} GiB of GPU memory, and "
                f"cluster.gpu_memory_gb is {room:g}. Lower its train.batch_size or "
                "train.image_size, or use a larger GPU."
            )
    return notes


def _size(megabytes: int) -> str:
    return f"{megabytes / 1000:.1f} GB" if megabytes >= 1000 else f"{megabytes} MB"
