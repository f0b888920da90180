"""Pretrained weights in results/weights. A backbone's file also says how to build and feed it."""

import hashlib
import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from sfp.core.errors import UserError
from sfp.core.files import check_format, file_digest, is_intact, record_in, write_atomic, write_json
from sfp.store.migrations import was_pooled_wrongly

FORMAT = 1


def weights_file(key: str, results: Path) -> Path:
    return results / "weights" / f"{key}.safetensors"


def write_sealed(path: Path, content: bytes, origin: dict[str, str] | None = None) -> None:
    """Write a file, and beside it its digest and those of the user's files that it came from."""
    write_atomic(path, content)
    seal = {"format": FORMAT, "digest": hashlib.sha256(content).hexdigest(), "origin": origin or {}}
    write_json(_seal_file(path), seal)


def _seal_file(path: Path) -> Path:
    return path.with_name(f".{path.stem}.json")


def read_seal(path: Path) -> dict[str, Any]:
    """Empty for the files of version 0.2 and before."""
    return record_in(_seal_file(path), FORMAT)


def is_whole(path: Path) -> bool:
    """Without a seal, a backbone has its own digest, and any other file must at least open."""
    check = partial(is_intact, path.parent, [path.name], memo_name=f".{path.stem}.verified")
    if seal := read_seal(path):
        return check(seal["digest"], partial(file_digest, path))
    try:
        with safe_open(path, "numpy") as stored:
            if about := (stored.metadata() or {}).get("backbone"):
                tensors = ((key, stored.get_tensor(key)) for key in sorted(stored.keys()))
                return check(json.loads(about)["digest"], partial(tensors_digest, tensors))
    except (SafetensorError, OSError):
        return False
    return True


def tensors_digest(tensors: Iterable[tuple[str, Any]]) -> str:
    """Of names and arrays, in this order."""
    found = hashlib.sha256()
    for key, array in tensors:
        found.update(key.encode() + array.tobytes())
    return found.hexdigest()


def local_files(key: str, data_dir: Path | None) -> list[Path]:
    """The files in the user's data_dir that these weights are taken from, if it has any."""
    if not data_dir:
        return []
    if not key.startswith("backbone-"):
        return [path for path in [data_dir / f"{key}.safetensors"] if path.is_file()]
    folder = data_dir / backbone_name(key).removeprefix("timm/").partition("@")[0]
    return sorted([*folder.glob("*.json"), *folder.glob("model*.safetensors")])


def origin_of(key: str, data_dir: Path | None) -> dict[str, str]:
    return {path.name: file_digest(path) for path in local_files(key, data_dir)}


def is_stale(path: Path, data_dir: Path | None) -> bool:
    """Damaged, or not made from what is in data_dir now. Weights that have left it are kept."""
    if not path.exists():
        return False
    files = [str(file.absolute()) for file in local_files(path.stem, data_dir)]
    recorded, memo = repr(read_seal(path).get("origin")), f".{path.stem}.origin"

    def today() -> str:
        return repr(origin_of(path.stem, data_dir))

    is_replaced = bool(files) and not is_intact(path.parent, files, recorded, today, memo)
    if is_replaced or not is_whole(path):
        return True
    return path.stem.startswith("backbone-") and was_pooled_wrongly(read_backbone(path))


def backbone_name(key: str) -> str:
    return key.removeprefix("backbone-").replace("--", "/")


def read_backbone(path: Path) -> dict[str, Any]:
    """Its `name`, `library`, `config`, `width`, `digest`, and preprocessing."""
    try:
        with safe_open(path, "numpy") as stored:
            about: dict[str, Any] = json.loads((stored.metadata() or {})["backbone"])
    except (SafetensorError, OSError, KeyError):
        raise UserError(
            f"{path} is missing or damaged. Delete it, and `snakemake STUDY.data` gets it again."
        ) from None
    check_format(path, about.get("format"), FORMAT)
    return about
