"""The datasets and weights that exist, and that a launch would make again. For `sfp status`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sfp.core.errors import UserError, listing
from sfp.core.files import read_json
from sfp.planning import user_datasets
from sfp.planning.plan import Plan
from sfp.planning.rehearsal import source_of_sample
from sfp.planning.targets import Target
from sfp.specs.run import RunSpec
from sfp.store.damage import is_damaged
from sfp.store.sources import source_state
from sfp.store.weights import is_stale, weights_file

# If this variable names a file, the workflow writes the jobs that it would run there, as JSON.
LIST_JOBS_IN = "SFP_LIST_JOBS_IN"
SHOWN_ERROR_LINES = 10


@dataclass(frozen=True)
class StaleInputs:
    """The folders of stale datasets, and the keys of stale weights."""

    folders: list[str]
    weights: list[str]

    def reach(self, run: RunSpec) -> bool:
        """Say whether a run rests on any of them."""
        return run.data in self.folders or run.model.weights in self.weights

    def lines(self) -> list[str]:
        """Give a sentence on each."""
        ending = "has changed, or it is damaged, so its runs are stale."
        lines = []
        for name in map(user_datasets.name_in, self.folders):
            lines.append(f"The source or the rule of {name} {ending}")
        for key in self.weights:
            lines.append(f"The file of the weights {key} {ending}")
        return lines


def stale_inputs(
    plan: Plan, target: Target, results: Path, config_options: Sequence[str]
) -> StaleInputs:
    """Find what is stale among the inputs of a target's runs.

    Args:
        plan: The project's plan.
        target: A study, or a part of one.
        results: The folder of results, relative to the project.
        config_options: The `--configfile` and `--config` of the plan, as Snakemake takes them.
    """
    runs = plan.runs(target.study, target.experiments).values()
    folders = []
    from_users_rules = []
    for folder in sorted({run.data for run in runs}):
        dataset = results / "data" / folder
        if not dataset.exists():
            continue
        if is_damaged(dataset) or source_state(dataset) == "changed":
            folders.append(folder)
        elif source_of_sample(folder) not in plan.recipes():
            from_users_rules.append(dataset)

    # Only Snakemake knows whether a rule of the user's, or an input of one, has changed.
    if from_users_rules:
        to_be_made = _outputs_of_a_dry_run(target, config_options)
        folders += [path.name for path in from_users_rules if path in to_be_made]

    weights = []
    keys = {run.model.weights for run in runs}
    for key in sorted(filter(None, keys)):
        if is_stale(weights_file(key, results), plan.config.data_path):
            weights.append(key)
    return StaleInputs(folders, weights)


def _outputs_of_a_dry_run(target: Target, config_options: Sequence[str]) -> set[Path]:
    """Ask Snakemake which files it would make."""
    snakemake = [sys.executable, "-m", "snakemake"]
    options = ["--dry-run", "--rerun-incomplete", "--quiet", "all"]
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "jobs.json")
        dry_run = subprocess.run(
            [*snakemake, target.name, *options, *config_options],
            env=os.environ | {LIST_JOBS_IN: str(answer)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if dry_run.returncode:
            lines = dry_run.stdout.strip().splitlines()
            last_lines = listing(lines[-SHOWN_ERROR_LINES:])
            raise UserError(f"snakemake {target.name} --dry-run fails:{last_lines}")
        jobs = read_json(answer)["jobs"]
    return {Path(path) for job in jobs for path in job["outputs"]}
