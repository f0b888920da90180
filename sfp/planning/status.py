"""`sfp status`: where each run of a study stands. No torch or pandas."""

import csv
import math
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sfp.core.files import read_json, record_in
from sfp.planning.costs import outlook, search_costs, too_large_for_the_gpu
from sfp.planning.notices import laptop_warning
from sfp.planning.plan import Plan
from sfp.specs.run import RunSpec
from sfp.store import freshness
from sfp.store.freshness import is_damaged, provenance_of, run_folder, source_state
from sfp.store.weights import is_stale, weights_file

STATES = ("done", "diverged", "running", "failed", "pending")
NEAR_CHANCE = 0.05  # of the way from chance to 100%
EXPLODED = 10  # times the loss of guessing


def state_of(run: RunSpec, results: Path) -> tuple[str, str]:
    """A state, and a detail where there is something to say."""
    folder = run_folder(run, results)
    if freshness.all_stages_finished(run, results):
        facts = read_json(folder / "provenance.json")
        why = collapse_of(folder, facts)
        return facts["status"], f"collapsed: {why}" if why else ""
    if (facts := provenance_of(folder)) and not freshness.is_undamaged(folder, facts):
        return "failed", "damaged: its files differ from their digest; it will be retrained"
    progress = record_in(folder / "progress.json")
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


def stale_datasets(plan: Plan, study: str, results: Path, configfiles: Sequence[Path]) -> list[str]:
    """Those that exist and would be made again. Only a dry run knows a rule of the user's."""
    folders = {name: results / "data" / folder for name, folder in plan.datasets(study).items()}
    built = {name: folder for name, folder in folders.items() if folder.exists()}
    stale = [k for k, data in built.items() if is_damaged(data) or source_state(data) == "changed"]
    if built.keys() - plan.config.datasets.keys() - set(stale):
        given = ["--configfile", *map(str, configfiles)] if configfiles else []
        command = [sys.executable, "-m", "snakemake", f"{study}.data", "--dry-run", *given]
        planned = subprocess.run(command, capture_output=True, text=True)
        outputs = re.findall(r"^    output: (.+)$", planned.stdout + planned.stderr, re.MULTILINE)
        stale += [name for name in built if name not in stale and str(built[name]) in outputs]
    return stale


def status(plan: Plan, study: str, results: Path, configfiles: Sequence[Path] = ()) -> str:
    datasets, runs = plan.datasets(study), plan.runs(study)
    stale = stale_datasets(plan, study, results, configfiles)
    files = {key: weights_file(key, results) for key in plan.weights(study)}
    replaced = [key for key, file in files.items() if is_stale(file, plan.config.data_path)]
    waiting = {*(datasets[name] for name in stale), *replaced}
    states = {
        name: ("pending", "") if waiting & {run.data, run.model.weights} else state_of(run, results)
        for name, run in runs.items()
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
    changed = [f"source or the rule of {name}" for name in stale]
    for what in [*changed, *(f"file of the weights {key}" for key in replaced)]:
        lines.append(f"The {what} has changed, or it is damaged, so its runs are stale.")
    if ahead.unfinished:
        lines += search_costs(plan, study, results)
        lines += filter(None, [str(ahead), laptop_warning(study, ahead)])
        lines += too_large_for_the_gpu(plan, study, results)
    return "\n".join(lines)


def collapse_of(folder: Path, provenance: dict[str, Any]) -> str:
    """Why the selected model counts as collapsed, or nothing.

    It is judged on its training images, where following a shortcut still scores well.
    """
    if provenance["status"] != "done" or provenance["selected_step"] is None:
        return ""
    count, correct, loss = Counter[str](), Counter[str](), 0.0
    with (folder / "history.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["split"] == "train" and int(row["step"]) == provenance["selected_step"]:
                count[row["label"]] += int(row["count"])
                correct[row["label"]] += int(row["correct"])
                loss += float(row["loss"])
    return judge([correct[label] / count[label] for label in count], loss / count.total())


def judge(class_accuracies: list[float], loss: float) -> str:
    classes = len(class_accuracies)
    if classes < 2:
        return ""
    if sum(class_accuracies) / classes <= 1 / classes + NEAR_CHANCE * (1 - 1 / classes):
        return "at chance"
    return "exploded loss" if loss > EXPLODED * math.log(classes) else ""
