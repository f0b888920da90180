"""Whether a stored run or checkpoint came from today's data and parents. Quick to import."""

import hashlib
from functools import partial
from pathlib import Path
from typing import Any

from sfp.core.files import is_intact, read_json
from sfp.specs.run import RunSpec
from sfp.store.weights import read_backbone, weights_file

RESULT_FILES = (
    "model.safetensors outputs.safetensors history.csv trace.csv predictions.csv channels.csv "
    "sensitivity.csv"
).split()


def result_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in (folder / name for name in RESULT_FILES):
        digest.update(path.read_bytes() if path.exists() else b"")
    return digest.hexdigest()


def run_folder(spec: RunSpec, results: Path) -> Path:
    return results / "runs" / spec.name


def sources_of(spec: RunSpec, results: Path, data: Path | None = None) -> dict[str, Any]:
    """Digests of the dataset and of any backbone."""
    meta = (data or results / "data" / spec.data) / "meta.json"
    digests = {"data": read_json(meta)["digest"] if meta.exists() else None}
    if spec.model.backbone:
        weights = weights_file(str(spec.model.weights), results)
        digests["backbone"] = read_backbone(weights)["digest"] if weights.exists() else None
    return digests


def inputs_of(spec: RunSpec, results: Path, data: Path | None = None) -> dict[str, Any]:
    """Digests of what the spec names but does not contain."""
    parents = {
        role: provenance_of(run_folder(parent, results)).get("result")
        for role, parent in spec.parents.items()
    }
    return {"run": spec.name, **sources_of(spec, results, data), **parents}


def is_undamaged(folder: Path, provenance: dict[str, Any]) -> bool:
    return is_intact(folder, RESULT_FILES, provenance["result"], partial(result_digest, folder))


def is_finished(spec: RunSpec, results: Path, data: Path | None = None) -> bool:
    folder = run_folder(spec, results)
    facts = provenance_of(folder)
    return (
        bool(facts)
        and facts["inputs"] == inputs_of(spec, results, data)
        and is_undamaged(folder, facts)
    )


def all_stages_finished(spec: RunSpec, results: Path) -> bool:
    """A run whose own files are current can still rest on an earlier stage that is not."""
    return all(is_finished(stage, results) for stage in spec.lineage())


def provenance_of(folder: Path) -> dict[str, Any]:
    path = folder / "provenance.json"
    return read_json(path) if path.exists() else {}
