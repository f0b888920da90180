"""Expand `extends`, by which a study, an experiment, a figure or a table starts from another."""

from collections.abc import Mapping
from typing import Any

from sfp.core.errors import UserError, unknown
from sfp.planning.composing import keys_in_use
from sfp.specs.merging import merged

SECTIONS = ("experiments", "figures", "tables")

Written = Mapping[str, Any]  # settings as YAML gave them, which may have any shape


def expanded(name: str, studies: Written, shipped: Written) -> Any:
    """Return one of these studies with every `extends` expanded.

    An entry of a shipped study can be extended even where the project has replaced that study.
    What is misshapen is passed on as it is, for validation to name.
    """
    body = _inherited(name, studies, shipped)
    if not isinstance(body, Mapping):
        return body
    body = dict(body)
    for section in SECTIONS:
        entries = body.get(section)
        if not isinstance(entries, Mapping):
            continue
        extendable = _Section(section, studies, shipped)
        body[section] = dict(entries)
        for key, entry in entries.items():
            if isinstance(entry, Mapping):
                whole = extendable.entry(name, str(key))
                body[section][key] = _without_idle_keys(whole, entry)
    return body


def _inherited(name: str, studies: Written, shipped: Written, seen: tuple[str, ...] = ()) -> Any:
    """Return a study laid over the study that it extends, if it does.

    Entries are expanded afterwards, so a change to one reaches those that extend it.
    """
    body = studies[name]
    if not isinstance(body, Mapping) or "extends" not in body:
        return body
    own = dict(body)
    base = str(own.pop("extends"))
    place = f"config at studies.{name}.extends"
    if name in shipped and shipped[name].get("extends") == base:
        studies = shipped  # a project's own study called paper is no base for our paper_cpu
    if base not in studies:
        raise UserError(f"{place}: {unknown('study', base, studies)}")
    if base in (*seen, name):
        raise UserError(f"{place}: '{base}' ends up extending itself")
    inherited = _inherited(base, studies, shipped, (*seen, name))
    return merged(inherited, own) if isinstance(inherited, Mapping) else own


class _Section:
    """The experiments, the figures or the tables of every study, which can extend each other."""

    def __init__(self, section: str, studies: Written, shipped: Written) -> None:
        self.section = section
        self.shipped = shipped
        self.libraries = (shipped, studies)  # the later wins
        self._entries: dict[str, dict[str, Written]] = {}

    def entry(self, study: str, name: str, seen: tuple[str, ...] = ()) -> Written:
        """Return an entry laid over the one that it extends, written as NAME or STUDY.NAME."""
        own = dict(self._entries_of(study)[name])
        written = own.pop("extends", None)
        if written is None:
            return own
        base_study, _, base_name = str(written).rpartition(".")
        base_study = base_study or study
        base = f"{base_study}.{base_name}"
        place = f"config at studies.{study}.{self.section}.{name}.extends"
        if base_name not in self._entries_of(base_study):
            kind = self.section.removesuffix("s")
            raise UserError(f"{place}: {unknown(kind, base, self._all_names())}")
        seen = (*seen, f"{study}.{name}")
        if base in seen:
            raise UserError(f"{place}: '{base}' ends up extending itself")
        return merged(self.entry(base_study, base_name, seen), own)

    def _entries_of(self, study: str) -> dict[str, Written]:
        """Return a study's well-formed entries, not yet expanded."""
        if study not in self._entries:
            found: dict[Any, Any] = {}
            for studies in self.libraries:
                body = _inherited(study, studies, self.shipped) if study in studies else None
                if isinstance(body, Mapping) and isinstance(body.get(self.section), Mapping):
                    found |= body[self.section]
            self._entries[study] = {
                str(name): entry for name, entry in found.items() if isinstance(entry, Mapping)
            }
        return self._entries[study]

    def _all_names(self) -> list[str]:
        studies = dict.fromkeys(name for library in self.libraries for name in library)
        return [f"{study}.{name}" for study in studies for name in self._entries_of(study)]


def _without_idle_keys(whole: Written, own: Written) -> Written:
    """Drop inherited settings for methods that an experiment does not list.

    They are no mistake, unlike its own, which get a warning.
    """
    kept = {key: value for key, value in whole.items() if value is not None}  # a null undoes
    methods = kept.get("methods")
    if not isinstance(methods, list):
        return kept
    for section in ("settings", "sweep"):
        given = kept.get(section)
        if isinstance(given, Mapping):
            wanted = keys_in_use(methods) | set(own.get(section) or ())
            kept[section] = {key: value for key, value in given.items() if key in wanted}
    return kept
