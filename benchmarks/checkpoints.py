"""What a ResNet-50's checkpoints cost a run and its file system, by default and every minute.

The checkpoints are really written, under TMPDIR. The training between them is skipped.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import sfp
from benchmarks.common import timed
from sfp.devices.hardware import Hardware
from sfp.doctor.invented import invent_dataset
from sfp.methods.base.task import Task
from sfp.training import checkpoint
from sfp.training.fit import Fit
from sfp.training.loop import Trainer
from sfp.training.pace import Pace

RUN = {"model": {"name": "resnet50"}, "train": {"steps": 2, "batch_size": 2, "optimizer": "adam"}}
MINUTES_IN_A_ROUND = 4


def checkpoints(work: Path, data_dir: Path | None, rounds: int) -> Iterator[str]:
    """Yield the share of time, and the rate of writing, under each setting."""
    data = sfp.load_dataset(invent_dataset(work / "data", side=32))
    fit = Fit(Task(sfp.RunSpec.model_validate(RUN), data, Hardware.detect(), work), {}, print)
    trainer = Trainer(fit.task)
    next(trainer.steps())  # after which Adam has its moments

    for name, seconds in (("by default", None), ("every 60 s", 60)):
        saves, duration = _train_in_name_only(fit, trainer, seconds, rounds * MINUTES_IN_A_ROUND)
        megabytes = (fit.folder / checkpoint.NAMES[0]).stat().st_size / 1e6
        yield (
            f"ResNet-50, {name}: {len(saves)} checkpoints of {megabytes:.0f} MB in "
            f"{duration / 60:.0f} min; {sum(saves) / duration:.1%} of the time, "
            f"{len(saves) * megabytes / duration:.1f} MB a second"
        )


def _train_in_name_only(
    fit: Fit, trainer: Trainer, seconds: float | None, minutes: int
) -> tuple[list[float], float]:
    """Pass the time in steps of a second. Return each save's seconds, and those of the whole."""
    skipped = 0
    saves: list[float] = []

    def clock() -> float:
        return time.monotonic() + skipped

    def save() -> None:
        saves.append(timed(lambda: fit.save(trainer)))

    began = clock()
    pace = Pace(seconds, clock)
    while clock() - began < 60 * minutes:
        skipped += 1
        pace.save_if_due(save, lambda: fit.checkpoint_bytes(trainer))
    return saves, clock() - began
