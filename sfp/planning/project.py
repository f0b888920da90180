"""A project's files to one config: our methods and studies, then its own, then overrides."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sfp.core.errors import UserError, unknown
from sfp.core.shipped import ROOT
from sfp.planning.plan import Plan, keys_in_use
from sfp.planning.yaml_files import overlaid, read_yaml
from sfp.specs.base import merged, validated
from sfp.specs.config import Config
from sfp.specs.parts import built_in

Values = dict[str, Any]
SECTIONS = ("datasets", "methods", "studies")
EXTENDABLE = ("experiments", "figures", "tables")


def read_plan(folder: Path = Path(), overrides: Iterable[Mapping[str, Any]] = ()) -> Plan:
    """The project's own studies are checked in full, so that no job starts on a bad config.

    Ours are checked when they are asked for.
    """
    ours = shipped()
    values = _layered(ours, _study_files(folder / "studies"))
    values = _layered(values, read_yaml(folder / "config.yaml"))
    for override in overrides:
        values = overlaid(values, override)
    plan = Plan(parse_config(values, ours))
    for name in plan.config.studies:
        if values["studies"][name] != ours["studies"].get(name):
            plan.check(name)
    return plan


def shipped() -> Values:
    presets = {
        name: merged({kind.role: {"name": key}}, parts)
        for key, kind in built_in().items()
        for name, parts in vars(kind).get("presets", {}).items()
    }
    return overlaid({"methods": presets}, _study_files(ROOT / "studies"))


def parse_config(values: Mapping[str, Any], library: Mapping[str, Any]) -> Config:
    """`library` has the studies that `extends` falls back on."""
    studies = values.get("studies")
    if isinstance(studies, Mapping):
        for section in EXTENDABLE:
            studies = _with_extends_resolved(studies, library.get("studies", {}), section)
        values = {**values, "studies": studies}
    return validated(Config, values, "config")


def _study_files(folder: Path) -> Values:
    values: Values = {section: {} for section in SECTIONS}
    origins: dict[tuple[str, str], Path] = {}
    for path in sorted([*folder.glob("[!.]*.yaml"), *folder.glob("[!.]*.yml")]):
        study = read_yaml(path)
        if "studies" in study:
            raise UserError(f"{path} is one study: drop 'studies:' and its name, and unindent.")
        entries = {section: study.pop(section, None) or {} for section in SECTIONS[:2]}
        for section, named in (entries | {"studies": {path.stem: study}}).items():
            if not isinstance(named, Mapping):
                raise UserError(f"{path}: {section} must hold names with their settings.")
            for name, entry in named.items():
                first = origins.setdefault((section, name), path)
                if values[section].setdefault(name, entry) != entry:
                    raise UserError(f"{first} and {path} both define '{name}'. Rename one.")
    return values


def _layered(base: Values, top: Mapping[str, Any]) -> Values:
    """An entry that can stand alone replaces ours, which may change. Any other adjusts it."""
    values = overlaid(base, top)
    for section in SECTIONS:
        if isinstance(entries := top.get(section), Mapping):
            whole = {name: each for name, each in entries.items() if _stands_alone(section, each)}
            values[section] = values[section] | whole
        elif section in top and entries is None:  # a heading with nothing under it
            values[section] = base[section]
    return values


def _stands_alone(section: str, entry: Any) -> bool:
    def has(values: Any, *keys: str) -> bool:
        return isinstance(values, Mapping) and any(key in values for key in keys)

    if section == "datasets":
        return has(entry, "builder")
    if section == "methods":
        parts = ("objective", "structure")
        return any(has(entry, part) and has(entry[part], "name", "file") for part in parts)
    experiments = entry["experiments"] if has(entry, "experiments") else None
    return isinstance(experiments, Mapping) and all(
        has(each, "extends") or (has(each, "dataset") and has(each, "methods"))
        for each in experiments.values()
    )


def _with_extends_resolved(
    studies: Mapping[str, Any], library: Mapping[str, Any], section: str
) -> Values:
    """Expand `extends: NAME` and `extends: STUDY.NAME`."""

    def entries(bodies: Mapping[str, Any]) -> dict[str, tuple[str, str, Any]]:
        return {
            f"{study}.{name}": (study, name, entry)
            for study, body in bodies.items()
            if isinstance(body, Mapping) and isinstance(body.get(section), Mapping)
            for name, entry in body[section].items()
            if isinstance(entry, Mapping)
        }

    written = entries(studies)
    known = entries(library) | written

    def resolve(key: str, seen: tuple[str, ...]) -> Values:
        study, name, entry = known[key]
        own = dict(entry)
        base = own.pop("extends", None)
        if base is None:
            return own
        base = str(base) if "." in str(base) else f"{study}.{base}"
        place = f"config at studies.{study}.{section}.{name}.extends"
        if base not in known:
            raise UserError(f"{place}: {unknown(section.removesuffix('s'), base, known)}")
        if base in seen:
            raise UserError(f"{place}: '{base}' ends up extending itself")
        return merged(resolve(base, (*seen, base)), own)

    result = dict(studies)
    for key, (study, name, entry) in written.items():
        resolved = {**result[study][section], name: _without_idle(resolve(key, (key,)), entry)}
        result[study] = {**result[study], section: resolved}
    return result


def _without_idle(resolved: Values, own: Mapping[str, Any]) -> Values:
    """Inherited settings for methods that it does not list are no mistake, unlike its own."""
    if isinstance(methods := resolved.get("methods"), list):
        for part in ("settings", "sweep"):
            if isinstance(given := resolved.get(part), Mapping):
                wanted = keys_in_use(methods) | set(own.get(part) or ())
                resolved = resolved | {part: {key: given[key] for key in given if key in wanted}}
    return resolved
