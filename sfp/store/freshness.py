"""Whether a stored run, or a backbone's stored features, may be used.

They may if they are whole, and were made from today's inputs. Content decides, since times and
Snakemake's own records can be lost. This file is quick to import.
"""

import hashlib
from functools import partial
from pathlib import Path
from typing import Any

from sfp.core.files import digest, file_digest, is_intact, read_json, record_in
from sfp.specs.run import RunSpec
from sfp.store.holdout import withheld_rows
from sfp.store.layout import RESULT_FILES
from sfp.store.migrations import earlier_name
from sfp.store.weights import is_whole, read_backbone, read_seal, weights_file

FEATURES_FORMAT = 1

# Wherever a function here takes `data`, that is the dataset's folder, if not the one in `results`.


def sources_of(spec: RunSpec, results: Path, data: Path | None = None) -> dict[str, str | None]:
    """Return the digests of a run's dataset and of any backbone. What is missing has None."""
    meta = record_in(_data_folder(spec, results, data) / "meta.json")
    digests = {"data": meta.get("digest")}
    if spec.model.backbone:
        weights = weights_file(str(spec.model.weights), results)
        digests["backbone"] = read_backbone(weights)["digest"] if is_whole(weights) else None
    return digests


def _data_folder(spec: RunSpec, results: Path, data: Path | None) -> Path:
    return data or results / "data" / spec.data


# Features


def features_folder(spec: RunSpec, results: Path) -> Path:
    """Return where the features that a frozen run trains on are stored."""
    settings = [spec.model.backbone, spec.train.image_size, spec.train.precision]
    return results / "features" / f"{spec.data}-{digest(settings)}"


def has_features(spec: RunSpec, results: Path, data: Path | None = None) -> bool:
    """Say whether a frozen run's features are stored, current and whole."""
    folder = features_folder(spec, results)
    if record_in(folder / "meta.json").get("inputs") != sources_of(spec, results, data):
        return False
    recorded = read_json(folder / "meta.json", FEATURES_FORMAT)["digest"]
    compute = partial(file_digest, folder / "features.npy")
    return is_intact(folder, ["features.npy"], recorded, compute)


# Runs


def run_folder(spec: RunSpec, results: Path) -> Path:
    """Return where a run is stored, or will be."""
    runs = results / "runs"
    if (runs / spec.name / "provenance.json").exists():
        return runs / spec.name
    return runs / (earlier_name(spec, runs) or spec.name)


def provenance_of(folder: Path) -> dict[str, Any]:
    """Read what a finished run recorded of itself. An unfinished run has recorded nothing."""
    return record_in(folder / "provenance.json")


def result_digest(folder: Path) -> str:
    """Hash all that a run has produced."""
    found = hashlib.sha256()
    for name in RESULT_FILES:
        if (folder / name).exists():
            found.update((folder / name).read_bytes())
    return found.hexdigest()


def inputs_of(spec: RunSpec, results: Path, data: Path | None = None) -> dict[str, str | None]:
    """Return the digests of what a spec names but does not contain: its data and its parents."""
    inputs: dict[str, str | None] = {"run": run_folder(spec, results).name}
    inputs |= sources_of(spec, results, data)
    # Subjects are no part of a dataset's digest, yet they decide what a holdout may train on.
    if withheld := withheld_rows(_data_folder(spec, results, data), spec.holdout):
        inputs["withheld"] = digest(withheld)
    for role, parent in spec.parents.items():
        inputs[role] = provenance_of(run_folder(parent, results)).get("result")
    return inputs


def is_undamaged(folder: Path, provenance: dict[str, Any]) -> bool:
    """Say whether a finished run's files are as it wrote them."""
    if not record_in(folder / "spec.json"):
        return False
    return is_intact(folder, RESULT_FILES, provenance["result"], partial(result_digest, folder))


def is_finished(spec: RunSpec, results: Path, data: Path | None = None) -> bool:
    """Say whether a run has ended, is whole, and came from today's data, weights and parents."""
    folder = run_folder(spec, results)
    provenance = provenance_of(folder)
    if not provenance or provenance["inputs"] != inputs_of(spec, results, data):
        return False
    if spec.model.pretrained:  # a tag can come to name other weights
        seal = read_seal(weights_file(spec.model.pretrained, results))
        if seal and seal["digest"] != provenance["weights"]["digest"]:
            return False
    axes = provenance.get("axes")
    if axes and not is_whole(weights_file(axes, results)):
        return False  # new ones may point another way, so their head is trained again
    return is_undamaged(folder, provenance)


def all_stages_finished(spec: RunSpec, results: Path) -> bool:
    """Say whether a run is finished, and so is every earlier stage that it rests on."""
    return all(is_finished(stage, results) for stage in spec.lineage())
