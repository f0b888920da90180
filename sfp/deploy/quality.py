"""How good a run's model is, beside the ERM that it was compared with."""

from typing import Any

from sfp.report.results import Results
from sfp.store.metrics import metrics
from sfp.store.runs import Run, load_run


def quality(run: Run) -> dict[str, Any]:
    erm = _erm_of(run)
    return {"model": _accuracies(run)} | ({"ERM": _accuracies(erm)} if erm else {})


def _accuracies(run: Run) -> dict[str, float]:
    counts = run.table("history").query(f"step == {run.provenance['selected_step']}")
    found = {split: metrics(rows)["accuracy"] for split, rows in counts.groupby("split")}
    return {split: round(found[split], 2) for split in ("val", "test") if split in found}


def _erm_of(run: Run) -> Run | None:
    """The one chosen in the run's experiment; else the one with its own settings."""
    names = []
    for path in sorted(run.results.glob("*/experiments/*/runs.csv")):
        runs = Results(path.parent).runs
        if run.folder.name in set(runs["run"]):
            alike = (runs["seed"] == run.spec.seed) & (runs["holdout"] == (run.spec.holdout or ""))
            names += list(runs["run"][alike & runs["chosen"] & (runs["method"] == "ERM")])
    for name in [*names, run.spec.stage().name]:
        if name != run.folder.name and (run.folder.parent / name / "model.safetensors").exists():
            return load_run(run.folder.parent / name)
    return None


def describe_quality(found: dict[str, Any]) -> list[str]:
    def words(scores: dict[str, float]) -> str:
        names = {"val": "validation", "test": "test"}
        return ", ".join(f"{names[split]} {value:.1f}%" for split, value in scores.items())

    lines = [
        f"Accuracy: {words(found['model'])}."
        + (f" Its ERM: {words(found['ERM'])}." if "ERM" in found else "")
    ]
    if (loss := found.get("ERM", {}).get("val", 0) - found["model"].get("val", 0)) > 0:
        lines.append(
            f"warning: it is {loss:.1f} points worse than its ERM on validation data. Giving up a "
            "shortcut costs some of that, so compare them where the shortcut fails: sfp audit."
        )
    return lines
