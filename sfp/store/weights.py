"""Pretrained weights in results/weights. A backbone's file also says how to build and feed it.

Beside each file lies its seal: a hidden record of its digest, and of the files that it came from.
"""

import hashlib
import json
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from sfp.core.errors import UserError
from sfp.core.files import check_format, file_digest, is_intact, record_in, write_atomic, write_json
from sfp.store.migrations import gives_wrong_features

FORMAT = 1
BACKBONE_PREFIX = "backbone-"


def weights_file(key: str, results: Path) -> Path:
    """Return where the weights with this key are stored."""
    return results / "weights" / f"{key}.safetensors"


def backbone_name(key: str) -> str:
    """Return the name on the hub that a backbone's key stands for."""
    return key.removeprefix(BACKBONE_PREFIX).replace("--", "/")


def write_sealed(path: Path, content: bytes, origin: dict[str, str] | None = None) -> None:
    """Write a file and its seal. `origin` has the digests of the user's files that it came from."""
    write_atomic(path, content)
    seal = {"format": FORMAT, "digest": hashlib.sha256(content).hexdigest(), "origin": origin or {}}
    write_json(_seal_file(path), seal)


def read_seal(path: Path) -> dict[str, Any]:
    """Read a file's seal. The files of version 0.2 and before have none."""
    return record_in(_seal_file(path), FORMAT)


def _seal_file(path: Path) -> Path:
    return path.with_name(f".{path.stem}.json")


def is_whole(path: Path) -> bool:
    """Check a file against its seal.

    Without a seal, a backbone is checked against its own digest, and any other file must open.
    """
    matches = partial(is_intact, path.parent, [path.name], memo_name=f".{path.stem}.verified")
    if seal := read_seal(path):
        return matches(seal["digest"], partial(file_digest, path))
    try:
        with safe_open(path, "numpy") as stored:
            about = (stored.metadata() or {}).get("backbone")
            if not about:
                return True
            tensors = ((key, stored.get_tensor(key)) for key in sorted(stored.keys()))
            return matches(json.loads(about)["digest"], partial(tensors_digest, tensors))
    except (SafetensorError, OSError):
        return False


def tensors_digest(tensors: Iterable[tuple[str, np.ndarray]]) -> str:
    """Hash named arrays, in the order given."""
    found = hashlib.sha256()
    for key, array in tensors:
        found.update(key.encode() + array.tobytes())
    return found.hexdigest()


def local_files(key: str, data_dir: Path | None) -> list[Path]:
    """List the files in the user's data_dir that these weights are taken from, if it has any."""
    if not data_dir:
        return []
    if not key.startswith(BACKBONE_PREFIX):
        path = data_dir / f"{key}.safetensors"
        return [path] if path.is_file() else []
    name, _, _commit = backbone_name(key).removeprefix("timm/").partition("@")
    folder = data_dir / name
    return sorted([*folder.glob("*.json"), *folder.glob("model*.safetensors")])


def origin_of(key: str, data_dir: Path | None) -> dict[str, str]:
    """Return the digest of each of those files, by its name."""
    return {path.name: file_digest(path) for path in local_files(key, data_dir)}


def is_stale(path: Path, data_dir: Path | None) -> bool:
    """Say whether stored weights must be fetched again: they are damaged, replaced or wrong."""
    if not path.exists():
        return False
    if _is_replaced(path, data_dir) or not is_whole(path):
        return True
    return path.stem.startswith(BACKBONE_PREFIX) and gives_wrong_features(read_backbone(path))


def _is_replaced(path: Path, data_dir: Path | None) -> bool:
    """Say whether data_dir now holds other weights of this name. Those that left it are kept."""
    files = [str(file.absolute()) for file in local_files(path.stem, data_dir)]
    if not files:
        return False

    def today() -> str:
        return repr(origin_of(path.stem, data_dir))

    recorded = repr(read_seal(path).get("origin"))
    return not is_intact(path.parent, files, recorded, today, f".{path.stem}.origin")


def read_backbone(path: Path) -> dict[str, Any]:
    """Read a backbone's `name`, `library`, `config`, `width`, `digest` and preprocessing."""
    try:
        with safe_open(path, "numpy") as stored:
            about: dict[str, Any] = json.loads((stored.metadata() or {})["backbone"])
    except (SafetensorError, OSError, KeyError):
        raise UserError(
            f"{path} is missing or damaged. Delete it, and `snakemake STUDY.data` gets it again."
        ) from None
    check_format(path, about.get("format"), FORMAT)
    return about
