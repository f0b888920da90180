"""A project's files to one config: our methods and studies, then its own, then overrides."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sfp.core.errors import UserError, listing, unknown
from sfp.core.files import ROOT
from sfp.planning.plan import Plan, keys_in_use
from sfp.planning.yaml_files import overlaid, read_yaml
from sfp.specs.base import merged, validated
from sfp.specs.config import Config, Library
from sfp.specs.run import built_in

Values = dict[str, Any]
SECTIONS = ("datasets", "methods", "studies")
EXTENDABLE = ("experiments", "figures", "tables")
PARTS = ("Snakefile", "config.yaml", "studies", "slurm")


def read_plan(
    folder: Path = Path(), overrides: Iterable[Mapping[str, Any]] = (), strict: bool = True
) -> Plan:
    """The project's own studies are checked in full; ours, when they are asked for.

    An invalid study is an error if `strict`, and otherwise is listed in the plan as broken.
    """
    ours, broken = shipped(), dict[str, str]()
    values = _layered(ours, _study_files(folder / "studies", broken))
    values = _layered(values, read_yaml(folder / "config.yaml"))
    for override in overrides:
        values = overlaid(values, override)
    plan = Plan(parse_config(values, ours, broken), broken, (folder / "results").absolute())
    for name in plan.config.studies:
        if values["studies"].get(name) != ours["studies"].get(name):
            with _blocking(name, plan.broken):
                plan.check(name)
    if strict and plan.broken:
        raise UserError(next(iter(plan.broken.values())))
    return plan


@contextmanager
def _blocking(study: str, broken: dict[str, str]) -> Iterator[None]:
    """An error inside blocks this study, and no other."""
    try:
        yield
    except UserError as error:
        broken.setdefault(study, str(error))


def shipped() -> Values:
    presets: Values = {}
    for key, kind in built_in().items():
        for name, parts in vars(kind).get("presets", {}).items():
            if name in presets:
                raise TypeError(f"two classes in sfp/methods have a preset called '{name}'")
            presets[name] = merged({kind.role: {"name": key}}, parts)
    return overlaid({"methods": presets}, _study_files(ROOT / "studies", {}))


def parse_config(values: Values, library: Values, broken: dict[str, str]) -> Config:
    """`library` has the studies that `extends` falls back on. A broken study is left empty."""
    written = values.get("studies")
    if not isinstance(written, Mapping):
        return validated(Config, values, "config")
    studies: Values = {name: {} for name in [*written, *broken]}
    for name in written.keys() - broken.keys():
        with _blocking(name, broken):
            body = _with_extends_resolved(name, written, library.get("studies", {}))
            studies[name] = validated(Library, {"studies": {name: body}}, "config").studies[name]
    return validated(Config, {**values, "studies": studies}, "config")


def _study_files(folder: Path, broken: dict[str, str]) -> Values:
    values: Values = {section: {} for section in SECTIONS}
    origins: dict[tuple[str, str], Path] = {}
    for path in sorted([*folder.glob("[!.]*.yaml"), *folder.glob("[!.]*.yml")]):
        with _blocking(path.stem, broken):
            for section, named in _sections_of(path).items():
                for name, entry in named.items():
                    first = origins.setdefault((section, name), path)
                    if values[section].setdefault(name, entry) != entry:
                        message = f"{first} and {path} both define '{name}'. Rename one."
                        broken.setdefault(first.stem, message)
                        del values[section][name]  # a third study cannot know which it meant
                        raise UserError(message)
    return values


def _sections_of(path: Path) -> Values:
    study = read_yaml(path)
    if "studies" in study:
        raise UserError(f"{path} is one study: drop 'studies:' and its name, and unindent.")
    sections = {section: study.pop(section, None) or {} for section in SECTIONS[:2]}
    for section, named in sections.items():
        if not isinstance(named, Mapping):
            raise UserError(f"{path}: {section} must hold names with their settings.")
    # An entry that adjusts one of ours is checked once it is merged.
    datasets = sections["datasets"].items()
    whole = {name: each for name, each in datasets if _stands_alone("datasets", each)}
    validated(Library, sections | {"datasets": whole}, "config")
    return sections | {"studies": {path.stem: study}}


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


def _with_extends_resolved(name: str, studies: Mapping[str, Any], library: Values) -> Any:
    """A study with each `extends: NAME` and `extends: STUDY.NAME` expanded."""
    body = studies[name]
    for section in EXTENDABLE:
        known = _entries(library, section) | _entries(studies, section)
        for key, (_, own, entry) in _entries({name: body}, section).items():
            resolved = _without_idle(_resolved(key, section, known, (key,)), entry)
            body = {**body, section: {**body[section], own: resolved}}
    return body


def _entries(studies: Mapping[str, Any], section: str) -> dict[str, tuple[str, str, Any]]:
    return {
        f"{study}.{name}": (study, name, entry)
        for study, body in studies.items()
        if isinstance(body, Mapping) and isinstance(body.get(section), Mapping)
        for name, entry in body[section].items()
        if isinstance(entry, Mapping)
    }


def _resolved(key: str, section: str, known: Mapping[str, Any], seen: tuple[str, ...]) -> Values:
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
    return merged(_resolved(base, section, known, (*seen, base)), own)


def _without_idle(resolved: Values, own: Mapping[str, Any]) -> Values:
    """Inherited settings for methods that it does not list are no mistake, unlike its own."""
    resolved = {key: value for key, value in resolved.items() if value is not None}  # null undoes
    if isinstance(methods := resolved.get("methods"), list):
        for part in ("settings", "sweep"):
            if isinstance(given := resolved.get(part), Mapping):
                wanted = keys_in_use(methods) | set(own.get(part) or ())
                resolved = resolved | {part: {key: given[key] for key in given if key in wanted}}
    return resolved


def init_project(folder: Path) -> None:
    if taken := [str(folder / part) for part in PARTS if (folder / part).exists()]:
        raise UserError(f"these exist, and are left alone. Choose a new folder:{listing(taken)}")
    (folder / "studies").mkdir(parents=True)
    shutil.copyfile(ROOT / "Snakefile", folder / "Snakefile")
    shutil.copyfile(ROOT / "workflow" / "example.yaml", folder / "studies" / "example.yaml")
    site = (ROOT / "config.yaml").read_text(encoding="utf-8")
    site = site.replace("default_study: paper", "default_study: example")
    (folder / "config.yaml").write_text(site, encoding="utf-8")
    shutil.copytree(ROOT / "slurm", folder / "slurm", copy_function=shutil.copyfile)
    (folder / "slurm" / "submit.sh").chmod(0o755)
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text(".snakemake/\n/results/*\n!/results/reference/\n")
