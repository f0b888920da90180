"""What a MODEL argument is, and which file holds it. This is decided without importing torch."""

import re
import zipfile
from pathlib import Path

from sfp.core.errors import UserError
from sfp.data.sources.fetch import from_hub

MODEL_SUFFIXES = (".safetensors", ".onnx")
# Formats that can hold code, perhaps packed, as in model_best.pth.tar.
PICKLE_NAME = re.compile(
    r"\.(pt|pth|pt2|pkl|pickle|ckpt|bin|joblib|h5|keras)(\.(tar|gz|zip))*$", re.IGNORECASE
)
PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")  # a mark, and the protocol
HUB_NAME = re.compile(r"[\w-]+/[\w.-]+(@\w+)?|\w+\.\w*in\d+k\w*")  # OWNER/NAME, or a tag of timm
MAIN_STEM = re.compile(r"model(-0+1-of-\d+)?")  # the whole weights, or their first shard


def is_table(path: Path) -> bool:
    """Whether this stands for a table of predictions, as any file that is no model does."""
    if not path.is_file() or path.suffix.lower() in MODEL_SUFFIXES:
        return False
    return not is_pickle(path)


def is_pickle(path: Path) -> bool:
    """Whether a file is a pickle, by its name or by its contents."""
    if PICKLE_NAME.search(path.name):
        return True
    with path.open("rb") as file:
        start = file.read(9)
    if start.startswith(b"PK") and zipfile.is_zipfile(path):  # as torch.save writes
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
        return any(name.endswith(".pkl") for name in names)
    is_safetensors = start[8:] == b"{"  # which follows a length that may be any eight bytes
    return start.startswith(PICKLE_STARTS) and not is_safetensors


def model_file(path: Path) -> Path:
    """Return the file that holds the model: the path itself, or the one in a folder or hub name."""
    place = path if path.exists() else _downloaded(path)
    files = [place]
    if place.is_dir():
        files = list(place.glob("*.safetensors"))
        files += place.glob("*.onnx")
    main_files = [file for file in files if MAIN_STEM.fullmatch(file.stem)]
    if main_files:
        files = main_files[:1]
    if len(files) != 1 or is_pickle(files[0]):
        raise UserError(
            f"{path} is not one model in safetensors or ONNX, and a pickle can run code. Save its "
            "state_dict with safetensors.torch.save_file, or give a CSV of its predictions."
        )
    return files[0]


def other_weights(file: Path) -> list[str]:
    """Name the weights beside a model's file that are neither a shard nor a variant of it."""
    names = []
    for other in file.parent.glob("*.safetensors"):
        is_shard_or_variant = other.name.startswith(("model.", "model-0"))
        if other != file and not is_shard_or_variant:
            names.append(other.name)
    return sorted(names)


def _downloaded(path: Path) -> Path:
    """Take a path that does not exist for a hub name, and return that model's folder."""
    has_file_suffix = path.suffix in (*MODEL_SUFFIXES, ".csv")
    is_meant_as_file = has_file_suffix or Path(path.parts[0]).is_dir()
    if is_meant_as_file or not HUB_NAME.fullmatch(str(path)):
        raise UserError(f"{path} does not exist. Give a model's folder, file or hub name.")
    names_its_owner = len(path.parts) > 1
    repository = str(path) if names_its_owner else f"timm/{path}"
    advice = f"There is no folder {path} either. Check the name."
    return from_hub(repository, may_download=True, advice=advice)
