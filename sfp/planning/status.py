"""`sfp status`: where each run of a target stands, and what the rest will cost."""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from sfp.core.errors import UserError, first_few, listing
from sfp.core.files import read_json, record_in
from sfp.planning import supplies, user_datasets
from sfp.planning.collapse import collapse_of
from sfp.planning.outlook import laptop_warning, outlook_of, search_costs, too_large_for_the_gpu
from sfp.planning.plan import Plan
from sfp.planning.rehearsal import source_of_sample
from sfp.planning.targets import Target
from sfp.specs.run import RunSpec
from sfp.store import freshness
from sfp.store.damage import is_damaged
from sfp.store.sources import source_state
from sfp.store.weights import is_stale, weights_file

STATES = ("done", "diverged", "running", "failed", "pending")
# If this variable names a file, the workflow writes the jobs that it would run there, as JSON.
LIST_JOBS_IN = "SFP_LIST_JOBS_IN"
SHOWN_ERROR_LINES = 10


def status(plan: Plan, target: Target, results: Path, config_options: Sequence[str] = ()) -> str:
    """Describe a target's runs, and what is left to do.

    Args:
        plan: The project's plan.
        target: A study, or a part of one.
        results: The folder of results.
        config_options: The `--configfile` and `--config` of the plan, as Snakemake takes them.
    """
    plan.check(target.study)
    runs = plan.runs(target.study, target.experiments)
    stale = _stale_inputs(plan, target, results, config_options)
    stale_runs = {name for name, run in runs.items() if stale.reach(run)}
    states = {
        name: ("pending", "") if name in stale_runs else state_of(run, results)
        for name, run in runs.items()
    }
    ahead = outlook_of(plan, target, results, stale_runs)
    lines = [
        f"{target.name}: {_tally(states)}",
        *_notable_runs(states),
        *stale.lines(),
        *ahead.lines(),
        *_left_out(plan, target),
    ]
    if ahead.unfinished:
        lacking = supplies.lacking_supplies(plan, target.study, target.experiments)
        lines += search_costs(plan, target, results)
        lines += too_large_for_the_gpu(plan, target.study, results, target.experiments)
        lines += [supplies.forbidden_note(plan, lacking), laptop_warning(target, ahead)]
    return "\n".join(filter(None, lines))


def state_of(run: RunSpec, results: Path) -> tuple[str, str]:
    """Return one of `STATES`, and a detail if there is something to say."""
    folder = freshness.run_folder(run, results)
    provenance = freshness.provenance_of(folder)
    if freshness.all_stages_finished(run, results):
        collapse = collapse_of(folder, provenance)
        return provenance["status"], f"collapsed: {collapse}" if collapse else ""
    if provenance and not freshness.is_undamaged(folder, provenance):
        return "failed", "damaged: its files differ from their digest; it will be retrained"
    progress = record_in(folder / "progress.json")
    step = f"step {progress['step']}/{progress['steps']}" if progress else "starting"
    if is_locked(folder):
        if progress.get("seconds_left"):
            return "running", f"{step}, about {progress['seconds_left'] / 60:.1f} min left"
        return "running", step
    log = f"log: {folder / 'train.log'}"
    if (folder / "failure.txt").exists():
        failure = (folder / "failure.txt").read_text(encoding="utf-8")
        return "failed", f"{failure}; {log}"
    if progress:
        causes = "by a time or memory limit, pre-emption or a signal"
        return "failed", f"killed after {step} ({causes}); it resumes when run again; {log}"
    return "pending", ""


def is_locked(folder: Path) -> bool:
    """Say whether a live process holds the lock of a run or of stored features."""
    if not (folder / "lock").exists():
        return False
    try:
        with FileLock(folder / "lock", blocking=False):
            return False
    except Timeout:
        return True


@dataclass(frozen=True)
class StaleInputs:
    """The datasets and the weights that exist, and that a launch would make again."""

    folders: list[str]
    weights: list[str]

    def reach(self, run: RunSpec) -> bool:
        """Say whether a run rests on any of them."""
        return run.data in self.folders or run.model.weights in self.weights

    def lines(self) -> list[str]:
        """Give a sentence on each."""
        causes = [f"source or the rule of {user_datasets.name_in(each)}" for each in self.folders]
        causes += [f"file of the weights {key}" for key in self.weights]
        return [
            f"The {each} has changed, or it is damaged, so its runs are stale." for each in causes
        ]


def _stale_inputs(
    plan: Plan, target: Target, results: Path, config_options: Sequence[str]
) -> StaleInputs:
    runs = plan.runs(target.study, target.experiments).values()
    datasets = sorted({results / "data" / run.data for run in runs})
    built = [dataset for dataset in datasets if dataset.exists()]
    stale = {dataset for dataset in built if _is_visibly_stale(dataset)}
    # Only Snakemake knows whether a rule of the user's, or an input of one, has changed.
    unsure = [path for path in built if source_of_sample(path.name) not in plan.recipes()]
    if not stale.issuperset(unsure):
        planned = _outputs_of_a_dry_run(target, config_options)
        stale.update(dataset for dataset in unsure if str(dataset) in planned)
    keys = sorted({run.model.weights for run in runs if run.model.weights})
    data_dir = plan.config.data_path
    return StaleInputs(
        folders=sorted(dataset.name for dataset in stale),
        weights=[key for key in keys if is_stale(weights_file(key, results), data_dir)],
    )


def _is_visibly_stale(dataset: Path) -> bool:
    return is_damaged(dataset) or source_state(dataset) == "changed"


def _outputs_of_a_dry_run(target: Target, config_options: Sequence[str]) -> set[str]:
    """Ask Snakemake which files it would make."""
    command = [sys.executable, "-m", "snakemake", target.name, "--dry-run", "--rerun-incomplete"]
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "jobs.json")
        dry_run = subprocess.run(
            [*command, "--quiet", "all", *config_options],
            env=os.environ | {LIST_JOBS_IN: str(answer)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if dry_run.returncode:
            last_lines = dry_run.stdout.strip().splitlines()[-SHOWN_ERROR_LINES:]
            raise UserError(f"snakemake {target.name} --dry-run fails:{listing(last_lines)}")
        return {path for job in read_json(answer)["jobs"] for path in job["outputs"]}


def _tally(states: dict[str, tuple[str, str]]) -> str:
    counts = Counter(state for state, _ in states.values())
    tally = ", ".join(f"{counts[state]} {state}" for state in STATES)
    collapsed = [detail for _, detail in states.values() if detail.startswith("collapsed")]
    if collapsed:
        return f"{tally}; {len(collapsed)} of those done collapsed"
    return tally


def _notable_runs(states: dict[str, tuple[str, str]]) -> list[str]:
    """Give a line for each run that is neither simply done nor simply pending."""
    return [
        f"  {state:9}{name}  {detail}".rstrip()
        for name, (state, detail) in states.items()
        if detail or state == "diverged"
    ]


def _left_out(plan: Plan, target: Target) -> list[str]:
    """Give a line for each reason that experiments are left out."""
    by_reason: dict[str, list[str]] = {}
    for name in target.experiments:
        reason = plan.why_left_out(target.study, name)
        if reason:
            by_reason.setdefault(reason, []).append(name)
    return [f"Left out: {first_few(names, 3)} ({reason})" for reason, names in by_reason.items()]
