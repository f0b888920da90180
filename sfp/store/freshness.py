"""Whether a stored thing may be used: it is whole, and was made from today's inputs.

Content decides. Times and Snakemake's own records can be lost. This file is quick to import.
"""

import hashlib
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

from sfp.core import files as disk
from sfp.core.errors import UserError
from sfp.core.files import digest, file_digest, is_intact, read_json, record_in, stamp, write_json
from sfp.specs.run import RunSpec
from sfp.store.migrations import earlier_name
from sfp.store.weights import is_whole, read_backbone, read_seal, weights_file

RECORD, FORMAT = "sources.json", 2
MEMO = ".sources.verified"  # so that after a copy the files are read only once
State = Literal["current", "changed", "gone"]
FEATURES_FORMAT = 1
DATASET_FILES = ("meta.json", "index.csv", "images.npy")
RESULT_FILES = (
    "model.safetensors outputs.safetensors history.csv trace.csv predictions.csv channels.csv "
    "sensitivity.csv probabilities.safetensors"
).split()


def record_sources(dataset: Path, source: Path, images: Mapping[str, str | None]) -> None:
    """`images` has the digest of each file that was read. Paths stay as they were given, so that
    a project can move.
    """
    digests = {} if source.suffix.lower() == ".zip" else dict(images)
    files = {}
    for path in dict.fromkeys([*digests, *_listed(source)]):
        content = digests.get(path) or disk.digest_if_readable(Path(path).read_bytes)
        files[path] = [stamp(path), content]
    record = {"format": FORMAT, "source": str(source), "images": len(digests), "files": files}
    write_json(dataset / RECORD, record, indent=None)


def source_state(dataset: Path) -> State:
    """A source whose images are all gone has not changed: the packed copy is then the only one."""
    if not (dataset / RECORD).exists():
        return "current"
    record = read_json(dataset / RECORD)
    if "format" not in record:
        return _state_by_stamps(record)
    source, files = Path(record["source"]), record["files"]
    now = {path: stamp(path) for path in files}
    images = list(files)[: record["images"]] or list(files)
    gone = not any(now[path] for path in images)
    touched = [path for path in files if now[path] != files[path][0] and (now[path] or not gone)]
    recorded, paths = digest([files[path][1] for path in touched]), map(os.path.abspath, touched)

    def today() -> str:
        return digest([disk.digest_if_readable(Path(path).read_bytes) for path in touched])

    if set(_listed(source)) - set(files) or not is_intact(dataset, paths, recorded, today, MEMO):
        return "changed"
    return "gone" if gone else "current"


def has_whole_source(dataset: Path) -> bool:
    """Whether packing again would give it back."""
    if not (dataset / RECORD).exists() or source_state(dataset) != "current":
        return False
    record = read_json(dataset / RECORD)
    return all(map(os.path.exists, record["files"] if "format" in record else record))


def keep_as_newest(dataset: Path) -> None:
    """Emptying a folder makes it newer than its dataset, which Snakemake would then rebuild."""
    record = read_json(dataset / RECORD)
    source = Path(record.get("source") or next(iter(record)))
    made = dataset / ".snakemake_timestamp"
    if source.exists() and made.exists() and source.stat().st_mtime > made.stat().st_mtime:
        print(f"note: the images of {source} are gone, so {dataset} is kept as it is")
        made.touch()


def _listed(source: Path) -> list[str]:
    if not source.is_dir():
        return [str(source)]
    return [name if source == Path() else os.path.join(source, name) for name in disk.walk(source)]


def _state_by_stamps(recorded: dict[str, Any]) -> State:
    """Format 1 held absolute paths with sizes and times. After a move, packing again tells."""
    source = Path(next(iter(recorded)))
    if not source.exists():
        moved = any(Path(*source.parts[n:]).exists() for n in range(1, len(source.parts)))
        return "changed" if moved else "gone"
    now = {path: found.rpartition(" ")[0] for path in recorded if (found := stamp(path))}
    if not any(map(os.path.isfile, now)):
        return "gone"
    return "changed" if any(recorded[path] != found for path, found in now.items()) else "current"


def is_damaged(dataset: Path) -> bool:
    """Of a dataset's folder that exists. One that was whole, and is untouched, is not opened."""
    meta = record_in(dataset / "meta.json")
    if meta.get("format") != 1:  # a newer one is refused when it is opened, and never replaced
        return "format" not in meta

    def opened() -> str:
        from sfp.store.datasets import load_dataset

        try:
            return load_dataset(dataset).meta.digest
        except UserError:
            return ""

    return not is_intact(dataset, DATASET_FILES, meta["digest"], opened)


# Features


def features_folder(spec: RunSpec, results: Path) -> Path:
    settings = [spec.model.backbone, spec.train.image_size, spec.train.precision]
    return results / "features" / f"{spec.data}-{digest(settings)}"


def sources_of(spec: RunSpec, results: Path, data: Path | None = None) -> dict[str, Any]:
    """Digests of the dataset and of any backbone."""
    meta = record_in((data or results / "data" / spec.data) / "meta.json")
    digests = {"data": meta.get("digest")}
    if spec.model.backbone:
        weights = weights_file(str(spec.model.weights), results)
        digests["backbone"] = read_backbone(weights)["digest"] if is_whole(weights) else None
    return digests


def has_features(spec: RunSpec, results: Path, data: Path | None = None) -> bool:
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
    if (runs / spec.name).exists():
        return runs / spec.name
    return runs / (earlier_name(spec, runs) or spec.name)


def provenance_of(folder: Path) -> dict[str, Any]:
    return record_in(folder / "provenance.json")


def result_digest(folder: Path) -> str:
    found = hashlib.sha256()
    for path in (folder / name for name in RESULT_FILES):
        found.update(path.read_bytes() if path.exists() else b"")
    return found.hexdigest()


def inputs_of(spec: RunSpec, results: Path, data: Path | None = None) -> dict[str, Any]:
    """Digests of what the spec names but does not contain."""
    parents = {
        role: provenance_of(run_folder(parent, results)).get("result")
        for role, parent in spec.parents.items()
    }
    return {"run": run_folder(spec, results).name, **sources_of(spec, results, data), **parents}


def is_undamaged(folder: Path, provenance: dict[str, Any]) -> bool:
    compute = partial(result_digest, folder)
    has_spec = bool(record_in(folder / "spec.json"))
    return has_spec and is_intact(folder, RESULT_FILES, provenance["result"], compute)


def is_finished(spec: RunSpec, results: Path, data: Path | None = None) -> bool:
    folder = run_folder(spec, results)
    facts = provenance_of(folder)
    if not facts or facts["inputs"] != inputs_of(spec, results, data):
        return False
    if spec.model.pretrained:  # a tag can come to name other weights
        seal = read_seal(weights_file(spec.model.pretrained, results))
        if seal and seal["digest"] != facts["weights"]["digest"]:
            return False
    if facts.get("axes") and not is_whole(weights_file(facts["axes"], results)):
        return False  # new ones may point another way, so their head is trained again
    return is_undamaged(folder, facts)


def all_stages_finished(spec: RunSpec, results: Path) -> bool:
    """A run whose own files are current can still rest on an earlier stage that is not."""
    return all(is_finished(stage, results) for stage in spec.lineage())


# Whatever is drawn from runs


def output_state(key: str, outputs: list[Path]) -> str:
    """Of these files or folders, and of `key`: a digest of all that they were made from."""
    files = [file for path in outputs for file in (path, *sorted(path.rglob("[!.]*")))]
    return digest([key, [file_digest(file) for file in files if file.is_file()]], 16)
