"""Checkpoints: a SHA-256, then safetensors. Two are kept, in case the newer is damaged."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from sfp.core.files import check_format, write_atomic

FORMAT = 1
NAMES = ("checkpoint.bin", "checkpoint.previous.bin")


def save(folder: Path, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    text = bytearray(json.dumps({"format": FORMAT} | facts).encode())
    stored = {key: value.detach().cpu().contiguous() for key, value in tensors.items()}
    body = safetensors.torch.save(stored | {"facts": torch.frombuffer(text, dtype=torch.uint8)})
    newest, previous = (folder / name for name in NAMES)
    if newest.exists():
        newest.replace(previous)
    write_atomic(newest, hashlib.sha256(body).digest(), body)


def load(
    folder: Path, inputs: dict[str, Any], log: Callable[[str], None]
) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
    """The newest checkpoint that is whole and came from these inputs. Others are deleted."""
    for path in (folder / name for name in NAMES):
        if not path.exists():
            continue
        raw = path.read_bytes()
        if hashlib.sha256(raw[32:]).digest() != raw[:32]:
            log(f"warning: {path} is damaged, so it is not used")
        else:
            tensors = safetensors.torch.load(raw[32:])
            facts = json.loads(tensors.pop("facts").numpy().tobytes())
            check_format(path, facts.get("format"), FORMAT)
            if facts["inputs"] == inputs:
                return tensors, facts
            log(f"warning: {path} came from other data or parents, so it is not used")
        path.unlink()
    return None
