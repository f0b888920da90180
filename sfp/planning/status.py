"""`sfp status`: where each run of a target stands, and what the rest will cost."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from sfp.core.errors import first_few
from sfp.core.files import record_in
from sfp.planning import supplies
from sfp.planning.collapse import collapse_of
from sfp.planning.outlook import laptop_warning, outlook_of, too_large_for_the_gpu
from sfp.planning.plan import Plan
from sfp.planning.search_costs import describe_searches
from sfp.planning.stale import stale_inputs
from sfp.planning.targets import Target
from sfp.specs.run import RunSpec
from sfp.store import freshness

STATES = ("done", "diverged", "running", "failed", "pending")
COLLAPSED = "collapsed"


class RunState(NamedTuple):
    """One of `STATES`, and a detail if there is something to say."""

    state: str
    detail: str = ""


def status(plan: Plan, target: Target, results: Path, config_options: Sequence[str] = ()) -> str:
    """Describe a target's runs, and what is left to do.

    Args:
        plan: The project's plan.
        target: A study, or a part of one.
        results: The folder of results, relative to the project.
        config_options: The `--configfile` and `--config` of the plan, as Snakemake takes them.
    """
    study = target.study
    plan.check(study)
    stale = stale_inputs(plan, target, results, config_options)
    stale_runs = set()
    states = {}
    for name, run in plan.runs(study, target.experiments).items():
        if stale.reach(run):
            stale_runs.add(name)
            states[name] = RunState("pending")
        else:
            states[name] = state_of(run, results)

    ahead = outlook_of(plan, target, results, stale_runs)
    lines = [
        f"{target.name}: {_tally(states)}",
        *_notable_runs(states),
        *stale.lines(),
        *ahead.lines(),
        *_left_out(plan, target),
    ]
    if ahead.unfinished:
        lacking = supplies.lacking_supplies(plan, study, target.experiments)
        lines += [
            *describe_searches(plan, target, results),
            *too_large_for_the_gpu(plan, study, results, target.experiments),
            supplies.forbidden_note(plan, lacking),
            laptop_warning(target, ahead),
        ]
    return "\n".join(filter(None, lines))


def state_of(run: RunSpec, results: Path) -> RunState:
    """Say where a run stands, from the files in its folder."""
    folder = freshness.run_folder(run, results)
    provenance = freshness.provenance_of(folder)
    if freshness.all_stages_finished(run, results):
        collapse = collapse_of(folder, provenance)
        detail = f"{COLLAPSED}: {collapse}" if collapse else ""
        return RunState(provenance["status"], detail)
    if provenance and not freshness.is_undamaged(folder, provenance):
        detail = "damaged: its files differ from their digest; it will be retrained"
        return RunState("failed", detail)
    return _state_of_unfinished(folder)


def is_locked(folder: Path) -> bool:
    """Say whether a live process holds the lock of a run or of stored features."""
    lock_file = folder / "lock"
    if not lock_file.exists():
        return False
    try:
        with FileLock(lock_file, blocking=False):
            return False
    except Timeout:
        return True


def _state_of_unfinished(folder: Path) -> RunState:
    """Tell a run that is going on from one that failed, was killed, or has not started."""
    progress = record_in(folder / "progress.json")
    step = "starting"
    if progress:
        step = f"step {progress['step']}/{progress['steps']}"
    if is_locked(folder):
        seconds_left = progress.get("seconds_left")
        if seconds_left:
            return RunState("running", f"{step}, about {seconds_left / 60:.1f} min left")
        return RunState("running", step)

    log = folder / "train.log"
    failure_file = folder / "failure.txt"
    if failure_file.exists():
        failure = failure_file.read_text(encoding="utf-8")
        return RunState("failed", f"{failure}; log: {log}")
    if progress:
        return RunState(
            "failed",
            f"killed after {step} (by a time or memory limit, pre-emption or a signal); "
            f"it resumes when run again; log: {log}",
        )
    return RunState("pending")


def _tally(states: dict[str, RunState]) -> str:
    """Count the runs in each state."""
    counts = Counter(each.state for each in states.values())
    tally = ", ".join(f"{counts[state]} {state}" for state in STATES)
    collapsed = [each for each in states.values() if each.detail.startswith(COLLAPSED)]
    if collapsed:
        return f"{tally}; {len(collapsed)} of those done collapsed"
    return tally


def _notable_runs(states: dict[str, RunState]) -> list[str]:
    """Give a line for each run that is neither simply done nor simply pending."""
    return [
        f"  {state:9}{name}  {detail}".rstrip()
        for name, (state, detail) in states.items()
        if detail or state == "diverged"
    ]


def _left_out(plan: Plan, target: Target) -> list[str]:
    """Give a line for each reason that experiments are left out."""
    by_reason = defaultdict(list)
    for name in target.experiments:
        reason = plan.why_left_out(target.study, name)
        if reason:
            by_reason[reason].append(name)
    lines = []
    for reason, names in by_reason.items():
        shown = first_few(names, most=3)
        lines.append(f"Left out: {shown} ({reason})")
    return lines
