"""Checkpoints: a SHA-256, then safetensors. Two are kept, in case the newer is damaged."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from sfp.core.files import check_format, write_atomic

FORMAT = 1
NAMES = ("checkpoint.bin", "checkpoint.previous.bin")
DIGEST_BYTES = 32


@dataclass(frozen=True)
class Checkpoint:
    """A run's tensors, and its facts, which are anything that JSON can hold."""

    tensors: dict[str, Tensor]
    facts: dict[str, Any]


def save(folder: Path, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    """Write a checkpoint, and keep the one before. `facts` must hold the run's `inputs`."""
    stored = {}
    for key, tensor in tensors.items():
        stored[key] = tensor.detach().cpu().contiguous()
    text = json.dumps({"format": FORMAT, **facts})
    # The facts travel as one more tensor, which holds the bytes of their JSON.
    encoded = bytearray(text.encode())
    stored["facts"] = torch.frombuffer(encoded, dtype=torch.uint8)
    body = safetensors.torch.save(stored)

    newest, previous = (folder / name for name in NAMES)
    if newest.exists():
        newest.replace(previous)
    checksum = hashlib.sha256(body).digest()
    write_atomic(newest, checksum, body)


def load(
    folder: Path,
    inputs: dict[str, Any],
    log: Callable[[str], None],
) -> Checkpoint | None:
    """Return the newest checkpoint that is whole and came from these inputs. Delete newer ones."""
    for name in NAMES:
        path = folder / name
        if not path.exists():
            continue
        found = _read(path)
        if found and found.facts["inputs"] == inputs:
            return found
        fault = "came from other data or parents" if found else "is damaged"
        log(f"warning: {path} {fault}, so it is not used")
        path.unlink()
    return None


def _read(path: Path) -> Checkpoint | None:
    """Return the checkpoint in a file, or None if the file is damaged."""
    with path.open("rb") as file:
        recorded = file.read(DIGEST_BYTES)
        body = file.read()
    if hashlib.sha256(body).digest() != recorded:
        return None
    tensors = safetensors.torch.load(body)
    encoded = tensors.pop("facts").numpy().tobytes()
    facts = json.loads(encoded)
    check_format(path, facts.get("format"), FORMAT)
    return Checkpoint(tensors, facts)
