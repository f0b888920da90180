"""What an export reports of its model: what it costs to run, and how accurate it is."""

import statistics
import timeit
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from sfp.models.network import Network
from sfp.report.groupings import metrics
from sfp.report.results import Results
from sfp.store.freshness import run_folder
from sfp.store.runs import Run, load_run


@torch.no_grad()
def costs(
    networks: Mapping[str, Network], inputs: Tensor, rounds: int = 7
) -> dict[str, dict[str, float]]:
    """Measure each network's parameters, FLOPs for one image, and milliseconds for the inputs."""
    found: dict[str, dict[str, float]] = {}
    for name, network in networks.items():
        with FlopCounterMode(display=False) as counter:
            network.in_fastest_layout()(inputs[:1])
        parameters = sum(parameter.numel() for parameter in network.parameters())
        found[name] = {"parameters": parameters, "flops": counter.get_total_flops()}

    # They are timed in turns, so that a busy machine slows all alike.
    seconds: dict[str, list[float]] = {name: [] for name in networks}
    for _ in range(rounds):
        for name, network in networks.items():
            seconds[name].append(timeit.timeit(partial(network, inputs), number=1))
    for name in networks:
        typical = statistics.median(seconds[name])
        found[name]["milliseconds"] = round(1000 * typical, 3)
    return found


def accuracies(run: Run) -> dict[str, dict[str, float]]:
    """Return the held-out accuracies of the `model`, and of its `ERM` if that was trained."""
    found = {"model": _by_split(run)}
    for folder in _erm_folders(run):
        if folder.name != run.folder.name and (folder / "model.safetensors").exists():
            found["ERM"] = _by_split(load_run(folder))
            break
    return found


def _by_split(run: Run) -> dict[str, float]:
    history = run.table("history")
    selected = history[history["step"] == run.provenance["selected_step"]]
    found = {}
    for split in ("val", "test"):
        counts = selected[selected["split"] == split]
        if not counts.empty:
            found[split] = round(metrics(counts)["accuracy"], 2)
    return found


def _erm_folders(run: Run) -> Iterator[Path]:
    """Yield the ERM runs chosen in this run's experiments, then the one with its own settings."""
    for path in sorted(run.results.glob("*/experiments/*/runs.csv")):
        runs = Results(path.parent).runs
        if run.folder.name not in set(runs["run"]):
            continue
        erms = runs[runs["chosen"] & (runs["method"] == "ERM")]
        has_its_seed = erms["seed"] == run.spec.seed
        has_its_holdout = erms["holdout"] == (run.spec.holdout or "")
        for name in erms["run"][has_its_seed & has_its_holdout]:
            yield run.folder.parent / name
    yield run_folder(run.spec.stage(), run.results)
