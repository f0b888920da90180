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
        found[name] = {
            "parameters": sum(parameter.numel() for parameter in network.parameters()),
            "flops": counter.get_total_flops(),
        }

    for name, milliseconds in _timed(networks, inputs, rounds).items():
        found[name]["milliseconds"] = milliseconds
    return found


def _timed(networks: Mapping[str, Network], inputs: Tensor, rounds: int) -> dict[str, float]:
    """Return each network's median milliseconds for the inputs."""
    # They are timed in turns, so that a busy machine slows all alike.
    seconds: dict[str, list[float]] = {name: [] for name in networks}
    for _ in range(rounds):
        for name, network in networks.items():
            one_pass = partial(network, inputs)
            elapsed = timeit.timeit(one_pass, number=1)
            seconds[name].append(elapsed)
    milliseconds = {}
    for name in networks:
        typical = statistics.median(seconds[name])
        milliseconds[name] = round(1000 * typical, 3)
    return milliseconds


def accuracies(run: Run) -> dict[str, dict[str, float]]:
    """Return the held-out accuracies of the `model`, and of its `ERM` if that was trained."""
    found = {"model": _by_split(run)}
    for folder in _erm_folders(run):
        is_another_run = folder.name != run.folder.name
        if is_another_run and (folder / "model.safetensors").exists():
            found["ERM"] = _by_split(load_run(folder))
            break
    return found


def _by_split(run: Run) -> dict[str, float]:
    """Return the accuracy on each held-out split, at the step that was selected."""
    history = run.table("history")
    step = run.provenance["selected_step"]
    selected = history[history["step"] == step]
    found = {}
    for split in ("val", "test"):
        counts = selected[selected["split"] == split]
        if not counts.empty:
            accuracy = metrics(counts)["accuracy"]
            found[split] = round(accuracy, 2)
    return found


def _erm_folders(run: Run) -> Iterator[Path]:
    """Yield the ERM runs chosen in this run's experiments, then the one with its own settings."""
    for path in sorted(run.results.glob("*/experiments/*/runs.csv")):
        runs = Results(path.parent).runs
        if run.folder.name not in set(runs["run"]):
            continue
        is_erm = runs["method"] == "ERM"
        erms = runs[runs["chosen"] & is_erm]
        has_its_seed = erms["seed"] == run.spec.seed
        holdout = run.spec.holdout or ""
        has_its_holdout = erms["holdout"] == holdout
        for name in erms["run"][has_its_seed & has_its_holdout]:
            yield run.folder.parent / name
    yield run_folder(run.spec.stage(), run.results)
