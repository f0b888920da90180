"""A study shrunk until it takes minutes, so that its faults show before the real one starts."""

from pathlib import Path
from typing import Any

from sfp.data.sources.fetch import has_weights, is_complete
from sfp.specs.config import Config
from sfp.specs.run import RunSpec
from sfp.specs.study import Study

SUFFIX, SAMPLE = "/rehearsal", "sample."  # of its study's name, and of its datasets' folders
STEPS, SEEDS, BATCH, SIDE = 4, 2, 16, 16
CAVEAT = "A rehearsal: a few steps on a sample of the images, so its figures mean nothing"


def is_rehearsal(study: str) -> bool:
    return study.endswith(SUFFIX)


def source_of_sample(folder: str) -> str:
    return folder.removeprefix(SAMPLE)


def shrunk_study(study: Study) -> Study:
    few = {name: each.replace(seeds=each.seeds[:SEEDS]) for name, each in study.experiments.items()}
    return study.replace(scale="a rehearsal", experiments=few)


def shrunk_run(run: RunSpec) -> RunSpec:
    train, size = run.train, run.train.image_size
    changes = {"steps": STEPS, "epochs": None, "evaluations": min(train.evaluations, 2)}
    if train.batch_size != "full":
        changes["batch_size"] = min(train.batch_size, BATCH)
    if not run.model.backbone:  # the sample itself is small
        changes["image_size"] = min(size, SIDE) if isinstance(size, int) else None
    return RunSpec(**with_few_steps(run.dump(), STEPS) | {"train": train.replace(**changes)})


def with_few_steps(values: Any, most: int, key: str = "") -> Any:
    """No method is known here: any setting that counts steps says so by its name."""
    if isinstance(values, dict):
        return {name: with_few_steps(value, most, name) for name, value in values.items()}
    if isinstance(values, int) and key.endswith(("steps", "_step", "evaluations")):
        return min(values, most if key.endswith("steps") else most // 2)
    return values


def absent(config: Config, sources: tuple[str, ...], weights: set[str], results: Path) -> list[str]:
    """Those of these sources and weights that are not here and may not be downloaded."""
    if config.download:
        return []
    lacking = [name for name in sources if not is_complete(name, config.data_path, results)]
    return lacking + [k for k in sorted(weights) if not has_weights(k, config.data_path, results)]
