"""Open and find what earlier releases stored. Nothing here changes a file."""

import itertools
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from sfp.core.errors import UserError
from sfp.core.files import read_json, record_in
from sfp.specs.base import Spec, validated
from sfp.specs.naming import ALSO_COUNTED, identity, is_counted
from sfp.specs.recipes import Recipe
from sfp.specs.run import RunSpec

SPEC_FORMAT = 2  # of a run's spec.json

# Version 0.2 took the first token of these models for their features, whatever it was.
POOLED_WRONGLY = ("segformer", "poolformer", "pvt_v2", "ijepa", "vit_mae", "cvt")
# Version 0.3 and before prepared images for these unlike their own processors do.
PREPARED_WRONGLY = ("mobilevit", "mobilevitv2", "efficientnet", "levit")
PREPARED_WRONGLY_AT_384 = ("convnext", "convnextv2", "resnet", "regnet", "cvt")


def read_spec(folder: Path) -> RunSpec:
    """Read the spec of a stored run, in any format."""
    path = folder / "spec.json"
    stored = read_json(path, SPEC_FORMAT)
    values = stored["spec"]
    if stored["format"] == 1:
        values = _from_format_1(values)
    return validated(RunSpec, values, str(path))


def _from_format_1(values: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had two forms each of JTT and DFR, and only the published ones are still trained."""
    structure = values["structure"]
    if structure["name"] not in ("jtt", "dfr"):
        return values
    if not structure.get("published"):
        return values | {"structure": {"name": "withdrawn", "settings": structure}}
    gone = ALSO_COUNTED[structure["name"]]
    return values | {"structure": {k: v for k, v in structure.items() if k not in gone}}


def earlier_name(run: RunSpec, runs_folder: Path) -> str | None:
    """Find the folder of this very run, if format 1 stored it under another name.

    A default that was written out, such as `l2: 0`, then entered the name.
    """
    slug = run.name.rpartition("-")[0]
    return _renamed_runs(runs_folder.absolute(), slug).get(run.name)


@cache
def _renamed_runs(runs_folder: Path, slug: str) -> dict[str, str]:
    """Map today's names to stored ones, among the runs with one slug. They are read only once."""
    renamed = {}
    for name in _names_by_slug(runs_folder).get(slug, []):
        if record_in(runs_folder / name / "spec.json").get("format") != 1:
            continue
        with suppress(UserError):  # a run that cannot be read is nobody's
            run = read_spec(runs_folder / name)
            # A run that a revision has outdated matches neither name, and must not be found.
            if run.name != name and _name_in_format_1(run) == name:
                renamed[run.name] = name
    return renamed


@cache
def _names_by_slug(runs_folder: Path) -> dict[str, list[str]]:
    """List the stored runs once, since this release never adds one of format 1."""
    names: dict[str, list[str]] = {}
    for name in sorted(os.listdir(runs_folder)) if runs_folder.is_dir() else ():
        names.setdefault(name.rpartition("-")[0], []).append(name)
    return names


def _name_in_format_1(run: RunSpec) -> str:
    parents = {role: _name_in_format_1(parent) for role, parent in run.parents.items()}
    return run.name_given(parents, _counted_if_written)


def _counted_if_written(spec: Spec, key: str) -> bool:
    return key in spec.model_fields_set or is_counted(spec, key)


def earlier_folders(recipe: Recipe) -> list[str]:
    """List the other folders that format 1 gave this dataset, where a default was written out."""
    settings = identity(recipe)
    defaults = {key: value for key, value in recipe.dump().items() if key not in settings}
    writable = [key for key in ("palette", "binarised") if key in defaults]
    folders = []
    for count in range(1, len(writable) + 1):
        for written in itertools.combinations(writable, count):
            folders.append(recipe.folder_given(settings | {key: defaults[key] for key in written}))
    return folders


def gives_wrong_features(backbone: Mapping[str, Any]) -> bool:
    """Say whether a stored backbone has a fault of an earlier release, and must be fetched anew."""
    return was_pooled_wrongly(backbone) or _was_prepared_wrongly(backbone)


def _was_prepared_wrongly(backbone: Mapping[str, Any]) -> bool:
    if backbone["library"] != "transformers" or backbone.get("processor_checked"):
        return False
    kind = backbone["config"].get("model_type")
    return kind in PREPARED_WRONGLY or (kind in PREPARED_WRONGLY_AT_384 and backbone["size"] >= 384)


def was_pooled_wrongly(backbone: Mapping[str, Any]) -> bool:
    """Say whether a stored backbone was described as version 0.2 pooled it."""
    return "pooling" not in backbone and backbone["config"].get("model_type") in POOLED_WRONGLY
