"""The one check of every --out: no input or stored result is lost."""

from collections.abc import Iterable
from pathlib import Path

from sfp.core.errors import UserError
from sfp.data.images import is_image

# The files by which a stored folder is known.
STORED = {"a run": ("spec.json", "train.log"), "a dataset": ("meta.json", "images.npy")}


def check_output(out: Path | None, inputs: Iterable[Path], marks: Iterable[bytes] = ()) -> None:
    """A file that exists is replaced only if it is empty, or begins with one of the `marks` of
    this command's own output.
    """
    if out is None:
        return
    place, advice = out.resolve(), "Give another --out."
    for path in inputs:
        both_exist = path.exists() and out.exists()
        if both_exist and (out.samefile(path) or place in path.resolve().parents):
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
            raise UserError(f"--out {out} would overwrite a file of another kind. Give a new name.")


def check_folder(
    out: Path, inputs: list[Path], own: str, others: set[str], replaced_whole: bool = True
) -> None:
    """What would be lost must be this command's files: `own`, which marks them, and `others`."""
    for path in [out] if replaced_whole else [out / name for name in (own, *others)]:
        check_output(path, inputs, [b""])
    lost = {path.name for path in out.iterdir()} if out.is_dir() else set()
    lost = lost if replaced_whole else lost & {own, *others}
    if out.is_file() or lost - {own, *others} or (lost and own not in lost):
        raise UserError(f"{out} holds files that this command did not write. Choose another --out.")
