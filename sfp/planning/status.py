"""`sfp status`: where each run of a study stands. No torch."""

from collections import Counter
from pathlib import Path

from filelock import FileLock, Timeout

from sfp.core.files import read_json
from sfp.planning.notices import laptop_warning
from sfp.planning.outlook import outlook, too_large_for_the_gpu
from sfp.planning.plan import Plan
from sfp.specs.run import RunSpec
from sfp.store.collapse import collapse_of
from sfp.store.identity import all_stages_finished, is_undamaged, provenance_of, run_folder
from sfp.store.staleness import source_state

STATES = ("done", "diverged", "running", "failed", "pending")


def state_of(run: RunSpec, results: Path) -> tuple[str, str]:
    """A state, and a detail where there is something to say."""
    folder = run_folder(run, results)
    if all_stages_finished(run, results):
        facts = read_json(folder / "provenance.json")
        why = collapse_of(folder, facts)
        return facts["status"], f"collapsed: {why}" if why else ""
    if (facts := provenance_of(folder)) and not is_undamaged(folder, facts):
        return (
            "failed",
            "damaged: its files differ from their digest; it is retrained when run again",
        )
    try:
        progress = read_json(folder / "progress.json")
    except FileNotFoundError:
        progress = {}
    step = f"step {progress['step']}/{progress['steps']}" if progress else ""
    if is_locked(folder):
        left = progress.get("seconds_left")
        return "running", f"{step}, about {left / 60:.1f} min left" if left else step or "starting"
    log = f"log: {folder / 'train.log'}"
    if (folder / "failure.txt").exists():
        return "failed", f"{(folder / 'failure.txt').read_text(encoding='utf-8')}; {log}"
    if progress:
        why = "by a time or memory limit, pre-emption or a signal"
        return "failed", f"killed after {step} ({why}); it resumes when run again; {log}"
    return "pending", ""


def is_locked(folder: Path) -> bool:
    if not (folder / "lock").exists():
        return False
    try:
        with FileLock(folder / "lock", blocking=False):
            return False
    except Timeout:
        return True


def status(plan: Plan, study: str, results: Path) -> str:
    datasets = plan.datasets(study)
    stale = [
        name for name in datasets if source_state(results / "data" / datasets[name]) == "changed"
    ]
    waiting = {datasets[name] for name in stale}
    states = {
        name: ("pending", "") if run.data in waiting else state_of(run, results)
        for name, run in plan.runs(study).items()
    }
    counts = Counter(state for state, _ in states.values())
    ahead = outlook(plan, study, results)
    lines = [f"{study}: " + ", ".join(f"{counts[state]} {state}" for state in STATES)]
    if collapsed := sum(detail.startswith("collapsed") for _, detail in states.values()):
        lines[0] += f"; {collapsed} of those done collapsed"
    lines += [
        f"  {state:9}{name}  {detail}".rstrip()
        for name, (state, detail) in states.items()
        if detail or state == "diverged"
    ]
    lines += [
        f"The source of {name} has changed since it was packed, so its runs are stale."
        for name in stale
    ]
    if ahead.unfinished:
        lines += filter(None, [str(ahead), laptop_warning(study, ahead)])
        lines += too_large_for_the_gpu(plan, study, results)
    return "\n".join(lines)
