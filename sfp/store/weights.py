"""Pretrained weights in results/weights. A backbone's file also says how to build and feed it."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from sfp.core.errors import UserError
from sfp.core.files import check_format

FORMAT = 1


def weights_file(key: str, results: Path) -> Path:
    return results / "weights" / f"{key}.safetensors"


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
