"""From a project's files to one config: our methods and studies, then its own, then overrides."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sfp.core.errors import UserError
from sfp.core.files import ROOT
from sfp.planning.extending import expanded
from sfp.planning.plan import Plan
from sfp.planning.yaml_files import read_yaml
from sfp.specs.base import validated
from sfp.specs.config import Config, Library
from sfp.specs.merging import merged
from sfp.specs.run import built_in

Values = dict[str, Any]  # settings as YAML gave them, not yet validated
SECTIONS = ("datasets", "methods", "studies")


def read_plan(
    folder: Path = Path(), overrides: Iterable[Mapping[str, Any]] = (), strict: bool = True
) -> Plan:
    """Read a project. Its own studies are checked in full, and ours when they are asked for.

    Args:
        folder: The project, which holds config.yaml.
        overrides: Settings that win over its files, as from --configfile and --config.
        strict: Whether an invalid study is an error. Otherwise the plan lists it as broken.
    """
    broken: dict[str, str] = {}
    ours = shipped()
    values = _with_project_file(ours, _study_files(folder / "studies", broken))
    values = _with_project_file(values, read_yaml(folder / "config.yaml"))
    values = merged(values, *overrides)

    plan = Plan(_parsed(values, ours, broken), broken, (folder / "results").absolute())
    for name in plan.config.studies:
        is_ours = values["studies"].get(name) == ours["studies"].get(name)
        if not is_ours:
            with _blocking(name, broken):
                plan.check(name)
    if strict and broken:
        raise UserError(next(iter(broken.values())))
    return plan


@contextmanager
def _blocking(study: str, broken: dict[str, str]) -> Iterator[None]:
    """Let an error inside block this study, and no other."""
    try:
        yield
    except UserError as error:
        broken.setdefault(study, str(error))


def shipped() -> Values:
    """Return the methods, datasets and studies that come with the package."""
    presets: Values = {}
    for key, kind in built_in().items():
        for name, parts in vars(kind).get("presets", {}).items():
            if name in presets:
                raise TypeError(f"two classes in sfp/methods have a preset called '{name}'")
            presets[name] = merged({kind.role: {"name": key}}, parts)
    return merged({"methods": presets}, _study_files(ROOT / "studies", {}))


def _parsed(values: Values, ours: Values, broken: dict[str, str]) -> Config:
    """Validate the config, each study apart from the others. A broken study is left empty."""
    written = values.get("studies")
    if not isinstance(written, Mapping):
        return validated(Config, values, "config")
    studies: Values = {name: {} for name in [*written, *broken]}
    for name in written:
        if name in broken:
            continue
        with _blocking(name, broken):
            body = expanded(name, written, ours["studies"])
            library = validated(Library, {"studies": {name: body}}, "config")
            studies[name] = library.studies[name]
    return validated(Config, values | {"studies": studies}, "config")


def _study_files(folder: Path, broken: dict[str, str]) -> Values:
    """Read a folder of studies. Two files that define one name differently block each other."""
    values: Values = {section: {} for section in SECTIONS}
    origins: dict[tuple[str, str], Path] = {}
    for path in sorted([*folder.glob("[!.]*.yaml"), *folder.glob("[!.]*.yml")]):
        with _blocking(path.stem, broken):
            for section, entries in _sections_of(path).items():
                for name, entry in entries.items():
                    first = origins.setdefault((section, name), path)
                    if values[section].setdefault(name, entry) == entry:
                        continue
                    message = f"{first} and {path} both define '{name}'. Rename one."
                    broken.setdefault(first.stem, message)
                    del values[section][name]  # a third study cannot know which it meant
                    raise UserError(message)
    return values


def _sections_of(path: Path) -> Values:
    """Read a study's file into the sections of a config: datasets, methods and the study."""
    study = read_yaml(path)
    if "studies" in study:
        raise UserError(f"{path} is one study: drop 'studies:' and its name, and unindent.")
    datasets = study.pop("datasets", None) or {}
    methods = study.pop("methods", None) or {}
    for section, entries in (("datasets", datasets), ("methods", methods)):
        if not isinstance(entries, Mapping):
            raise UserError(f"{path}: {section} must hold names with their settings.")
    # An entry that adjusts one of ours is checked once it is merged.
    whole = {name: each for name, each in datasets.items() if _is_whole("datasets", each)}
    validated(Library, {"datasets": whole, "methods": methods}, "config")
    return {"datasets": datasets, "methods": methods, "studies": {path.stem: study}}


def _with_project_file(base: Values, own: Mapping[str, Any]) -> Values:
    """Merge one of the project's files over `base`.

    A whole entry replaces the one of its name, so that a later change to ours cannot leak into it.
    """
    values = merged(base, own)
    for section in SECTIONS:
        entries = own.get(section)
        if entries is None:  # perhaps a heading with nothing under it
            values[section] = base[section]
        elif isinstance(entries, Mapping):
            whole = {name: each for name, each in entries.items() if _is_whole(section, each)}
            values[section] = values[section] | whole
    return values


def _is_whole(section: str, entry: Any) -> bool:
    """Say whether an entry can stand alone, as opposed to adjusting another of its name."""
    if section == "datasets":
        return _has(entry, "builder")
    if section == "methods":
        parts = [entry[part] for part in ("objective", "structure") if _has(entry, part)]
        return any(_has(part, "name") or _has(part, "file") for part in parts)
    if _has(entry, "extends"):
        return True
    if not _has(entry, "experiments") or not isinstance(entry["experiments"], Mapping):
        return False
    return all(map(_is_whole_experiment, entry["experiments"].values()))


def _is_whole_experiment(entry: Any) -> bool:
    return _has(entry, "extends") or (_has(entry, "dataset") and _has(entry, "methods"))


def _has(values: Any, key: str) -> bool:
    return isinstance(values, Mapping) and key in values
