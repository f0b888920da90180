"""TensorBoard events as a run trains, if the `tensorboard` extra is installed."""

import importlib.util
from pathlib import Path


def write_events(folder: Path, step: int, scalars: dict[str, float]) -> None:
    if not importlib.util.find_spec("tensorboard"):
        return
    from tensorboard.summary import Writer

    writer = Writer(str(folder / "events"))
    for name, value in scalars.items():
        writer.add_scalar(name, value, step)
    writer.close()
