"""The one check of every --out: no input or stored result is lost."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from sfp.core.errors import UserError
from sfp.data.images import is_image

# The files by which a stored folder is known.
STORED = {
    "a run": ("spec.json", "train.log"),
    "a dataset": ("meta.json", "images.npy"),
}
START = 2048  # bytes of a file, in which a command's mark is looked for


def check_output(out: Path | None, inputs: Iterable[Path], marks: Iterable[bytes] = ()) -> None:
    """Refuse an output that would replace an input, or a file that this command did not write.

    Args:
        out: Where the command would write. None is standard output.
        inputs: The files and folders that it reads.
        marks: Texts of which one is near the start of any file that it wrote, and may replace.
    """
    if out is None:
        return
    _check_place(out, inputs)
    if out.is_file():
        with out.open("rb") as file:
            start = file.read(START)
        is_ours = any(mark in start for mark in marks)
        if start and not is_ours:
            raise UserError(f"--out {out} would overwrite a file of another kind. Give a new name.")


def check_folder(
    out: Path,
    inputs: Sequence[Path],
    own: str,
    others: set[str],
    replaced_whole: bool = True,
) -> None:
    """Refuse an output folder in which anything but this command's own files would be lost.

    Args:
        out: The folder that the command would write.
        inputs: The files and folders that it reads.
        own: The name of the file that marks a folder as this command's.
        others: The names of the other files that it writes.
        replaced_whole: Whether the folder's other contents would go too.
    """
    written = {own, *others}
    present: set[str] = set()
    if out.is_dir():
        present = {path.name for path in out.iterdir()}
    if replaced_whole:
        _check_place(out, inputs)
        lost = present
    else:
        for name in sorted(written):
            _check_place(out / name, inputs)
        lost = present & written
    is_ours = own in lost and lost <= written
    if out.is_file() or (lost and not is_ours):
        raise UserError(f"{out} holds files that this command did not write. Choose another --out.")


def _stored_kind(folder: Path) -> str | None:
    """Say whether a folder is "a run" or "a dataset". None if it is neither."""
    for kind, files in STORED.items():
        if all((folder / name).exists() for name in files):
            return kind
    return None


def _check_place(out: Path, inputs: Iterable[Path]) -> None:
    """Refuse a path that is or holds an input, lies in a stored folder, or names an image."""
    place = out.resolve()
    advice = "Give another --out."
    for path in inputs:
        if not (path.exists() and out.exists()):
            continue
        holds_input = place in path.resolve().parents
        if out.samefile(path) or holds_input:
            raise UserError(f"--out {out} would overwrite the input {path}. {advice}")
    for folder in place.parents:
        kind = _stored_kind(folder)
        if kind:
            problem = f"--out {out} lies in {folder}, which is {kind}."
            raise UserError(f"{problem} {advice}")
    names_a_model = out.suffix.lower() in (".safetensors", ".onnx")
    if is_image(out.name) or names_a_model:
        raise UserError(f"--out {out} names an image or a model, which would be lost. {advice}")
