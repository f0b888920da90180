"""What commands write, and the one check of every --out: no input or stored result is lost."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sfp.core.errors import UserError
from sfp.data.images import is_image
from sfp.data.listing import File
from sfp.data.packing.entries import Reading

# The files by which a stored folder is known.
STORED = {"a run": ("spec.json", "train.log"), "a dataset": ("meta.json", "images.npy")}


def prediction_table(
    files: Sequence[File], classes: list[str], probabilities: np.ndarray
) -> pd.DataFrame:
    table = pd.DataFrame(probabilities, columns=[f"p({name})" for name in classes])
    table.insert(0, "predicted", np.array(classes, dtype=object)[probabilities.argmax(1)])
    table.insert(0, "path", [str(file) for file in files])
    return table


def inputs_of(source: Path, reading: Reading, *models: Path) -> list[Path]:
    return [source, *models, *reading.tables]


def check_output(out: Path | None, inputs: Iterable[Path], marks: Iterable[bytes] = ()) -> None:
    """A file that exists is replaced only if it is empty, or begins with one of the `marks` of
    this command's own output.
    """
    if out is None:
        return
    place, advice = out.resolve(), "Give another --out."
    for path in inputs:
        if (
            path.exists()
            and out.exists()
            and (out.samefile(path) or place in path.resolve().parents)
        ):
            raise UserError(f"--out {out} would overwrite the input {path}. {advice}")
    for folder in place.parents:
        for kind, files in STORED.items():
            if all((folder / name).exists() for name in files):
                raise UserError(f"--out {out} lies in {folder}, which is {kind}. {advice}")
    if is_image(out.name) or out.suffix.lower() in (".safetensors", ".onnx"):
        raise UserError(f"--out {out} names an image or a model, which would be lost. {advice}")
    if out.is_file():
        with out.open("rb") as file:
            start = file.read(2048)
        if start and not any(mark in start for mark in marks):
            raise UserError(
                f"--out {out} would overwrite a file of another kind. Delete it, or give another."
            )


def check_report_folder(out: Path, inputs: list[Path], files: Iterable[str], own: str) -> None:
    """Its `files` may exist only beside `own`, which shows that the same command wrote them."""
    taken = [name for name in files if (out / name).exists()]
    if out.is_file() or (taken and own not in taken):
        raise UserError(f"{out} holds files that this command did not write. Choose another --out.")
    for name in files:
        check_output(out / name, inputs, [b""])
