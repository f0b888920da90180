"""Kill training with SIGKILL at seeded random moments, and compare with uninterrupted runs."""

import argparse
import io
import multiprocessing
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models._hub import save_for_hf

import sfp
import sfp.training.features
import sfp.training.pace
from sfp.core.files import stamp
from sfp.doctor.invented import invent_dataset
from sfp.models.backbones import fetch_backbone
from sfp.specs.model import backbone_key
from sfp.store.freshness import features_folder, has_features, is_finished, run_folder
from sfp.store.weights import weights_file
from sfp.training.runner import import_training, train_run

BACKBONE = "test_resnet"  # timm's smallest
STRUCTURES: list[dict[str, Any]] = [
    {"name": "dense"},
    {"name": "sfp"},
    {"name": "sfp_c", "split": {"steps": 20, "vet_steps": 20}},
    {"name": "mrm"},
    {"name": "sparse", "keep": 0.5},
    {"name": "jtt", "first_length": 0.5, "upweight": 2},
    {"name": "dfr"},
    {"name": "sfp_update", "across_layers": True},
    {"name": "lff"},
    {"name": "xrm", "twin_steps": 20},
    {"name": "afr", "steps": 20},
    {"name": "mod_cut"},
    {"name": "sfp_cut"},
    {"name": "sfp_authors"},
    {"name": "mod"},
    {"name": "cut", "steps": 30},
    {"name": "lisa"},
    {"name": "wla"},
    {"name": "spread", "questions": 16},
    {"name": "coral"},
]
OBJECTIVES = [
    {"name": "irm", "start_step": 15},
    {"name": "dro"},
    {"name": "erm"},
    {"name": "vrex", "start_step": 15},
    {"name": "balanced"},
    {"name": "adjusted"},
]
WITHOUT_AN_OBJECTIVE = ("afr", "dfr")
KILLS_OF_A_RUN = 8
KILLS_OF_ITS_FEATURES = 3


def spec_number(number: int) -> sfp.RunSpec:
    """Return one of an endless series of runs. A third are on frozen features."""
    structure = STRUCTURES[number % len(STRUCTURES)]
    laps = number // len(STRUCTURES)  # each lap moves the objectives on, which gives every pair
    objective = OBJECTIVES[(number % len(STRUCTURES) + laps) % len(OBJECTIVES)]
    if structure["name"] in WITHOUT_AN_OBJECTIVE:
        objective = {"name": "erm"}
    is_frozen = number % 3 == 2
    optimizer = "sgd" if number % 2 else "adam"
    train = {"steps": 30, "batch_size": 16, "lr": 0.01, "evaluations": 4, "optimizer": optimizer}
    values = {
        "model": {"backbone": BACKBONE, "frozen": True} if is_frozen else {"widths": [8, 8]},
        "structure": structure,
        "objective": objective,
        "train": train if is_frozen else train | {"augment": "domainbed"},
        "selection": "val_accuracy",
        "seed": number,
        "data": f"copy{number}",  # so that each frozen run has features of its own to compute
    }
    return sfp.RunSpec.model_validate(values)


class Ordeal:
    """Trains each run twice: undisturbed in `whole`, and in `killed` with kills on the way."""

    def __init__(self, work: Path, seed: int) -> None:
        self.whole = work / "whole"
        self.killed = work / "killed"
        self.data = invent_dataset(work / "data", side=8)
        self.random = random.Random(seed)
        self.tally = Counter[str]()
        self._store_backbone(work)

    def _store_backbone(self, work: Path) -> None:
        """Give both sides a backbone with random weights, for images of 16 pixels."""
        model = timm.create_model(BACKBONE)
        settings: Any = timm.get_pretrained_cfg(BACKBONE)
        model.pretrained_cfg = settings.to_dict() | {"input_size": (3, 16, 16)}
        save_for_hf(model, str(work / BACKBONE), safe_serialization=True)
        for results in (self.whole, self.killed):
            target = weights_file(backbone_key(BACKBONE), results)
            fetch_backbone(BACKBONE, target, work, may_download=False)

    def survives(self, run: sfp.RunSpec) -> bool:
        """Return whether the killed run ends exactly as the undisturbed one does."""
        began = time.monotonic()
        self._start(run, self.whole).join()
        duration = time.monotonic() - began

        if run.model.frozen:
            self._kill_features(run)
        for number in range(KILLS_OF_A_RUN):
            delay = self.random.uniform(0, 0.35 * duration)
            self._kill_run(run, delay, aim_at_a_write=number % 2 == 1)
        self._start(run, self.killed).join()

        log = (run_folder(run, self.killed) / "train.log").read_text()
        self.tally["resumes"] += log.count("resumed at")
        return _outcome(run, self.killed) == _outcome(run, self.whole)

    def _kill_features(self, run: sfp.RunSpec) -> None:
        """Kill the run while it computes its features, each time just after it has saved some."""
        saved_rows = features_folder(run, self.killed) / "rows.txt"
        for _ in range(KILLS_OF_ITS_FEATURES):
            if has_features(run, self.killed, self.data):
                return
            before = stamp(saved_rows)
            process = self._start(run, self.killed)
            while process.is_alive() and stamp(saved_rows) == before:
                time.sleep(0.001)
            time.sleep(self.random.uniform(0, 0.01))
            process.kill()
            process.join()
            if not has_features(run, self.killed, self.data):
                self.tally.update(["kills", "in the feature job"])

    def _kill_run(self, run: sfp.RunSpec, delay: float, aim_at_a_write: bool) -> None:
        process = self._start(run, self.killed)
        being_written = run_folder(run, self.killed) / f".checkpoint.bin.{process.pid}.partial"
        time.sleep(delay)
        while aim_at_a_write and process.is_alive() and not being_written.exists():
            pass
        process.kill()
        process.join()
        if process.exitcode == -signal.SIGKILL and not is_finished(run, self.killed, self.data):
            self.tally.update(["kills", run.structure.name])
            if being_written.exists():
                self.tally["in a checkpoint write"] += 1

    def _start(self, run: sfp.RunSpec, results: Path) -> BaseProcess:
        """Train in a forked process, which saves after every step."""

        def train() -> None:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                train_run(run, results, self.data, checkpoint_seconds=0)

        process = multiprocessing.get_context("fork").Process(target=train)
        process.start()
        return process


def _outcome(run: sfp.RunSpec, results: Path) -> tuple[object, ...]:
    """Return how a run ended. The digest covers its weights and every table, byte for byte."""
    facts = sfp.load_run(run_folder(run, results)).provenance
    return facts["status"], facts["result"], facts["selected_step"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="at least this many")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    import_training()
    torch.set_num_threads(1)
    # Features are computed in small batches and saved after each, so that kills land between.
    sfp.training.features.PIXELS_ON_CPU = 1
    sfp.training.pace.LEAST_SECONDS = 0
    sfp.training.pace.BYTES_PER_SECOND = float("inf")
    sfp.training.pace.SHARE_OF_TIME = 1
    methods = 0
    with tempfile.TemporaryDirectory() as work:
        ordeal = Ordeal(Path(work), options.seed)
        while ordeal.tally["kills"] < options.kills or methods < len(STRUCTURES):
            for run in spec_number(methods).lineage():
                if not ordeal.survives(run):
                    sys.exit(f"{run.name} differs from the uninterrupted run")
            methods += 1

    if not ordeal.tally["resumes"]:
        sys.exit("no run resumed from a checkpoint, so nothing was tested")
    print(", ".join(f"{name}: {count}" for name, count in ordeal.tally.most_common()))
    print(f"Over {methods} methods, every result equals the uninterrupted one.")


if __name__ == "__main__":
    main()
