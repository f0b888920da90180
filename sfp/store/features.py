"""A frozen backbone's features of a dataset, which every run on the two shares."""

from pathlib import Path
from typing import Any

from sfp.core.files import digest, read_json
from sfp.specs.run import RunSpec
from sfp.store.identity import sources_of

FORMAT = 1


def features_folder(spec: RunSpec, results: Path) -> Path:
    settings = [spec.model.backbone, spec.train.image_size, spec.train.precision]
    return results / "features" / f"{spec.data}-{digest(settings)}"


def are_current(spec: RunSpec, results: Path, data: Path | None = None) -> bool:
    """meta.json is written last."""
    meta = features_folder(spec, results) / "meta.json"
    recorded: Any = read_json(meta, FORMAT)["inputs"] if meta.exists() else None
    return bool(recorded == sources_of(spec, results, data))
