"""From the name of a method in an experiment, such as SFP+IRM, to the settings of its run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sfp.core.errors import UserError, unknown
from sfp.specs.merging import merged
from sfp.specs.run import RunSpec, built_in
from sfp.specs.scoring import RULES
from sfp.specs.search import Range
from sfp.specs.study import Experiment, Method
from sfp.specs.train import SplitSpec

PARTS = ("model", "objective", "structure", "train")
THEIR_GATE = {"gates": True, "gate": "authors"}

Settings = dict[str, Any]  # of a run, as written and not yet validated


@dataclass(frozen=True)
class Composition:
    """A method as an experiment lists it, with the definitions behind it: one, or a pair."""

    name: str
    components: dict[str, Method]  # a plain objective comes last

    @classmethod
    def of(cls, name: str, defined: Mapping[str, Method], place: str) -> "Composition":
        """Look up a name, or both sides of A+B. `place` is where the config has it."""
        sides = [name] if name in defined else _sides_of(name)
        for side in sides:
            if side not in defined:
                raise UserError(f"{place}: {unknown('method', side, defined)}")
        structures = [side for side in sides if defined[side].structure]
        objectives = [side for side in sides if defined[side].objective and side not in structures]
        if len(structures) > 1 or len(objectives) > 1:
            raise UserError(f"{place}: '{name}' must pair one structure with one objective")
        # With the objective last, SparseIRM+VREx swaps IRM out in either order.
        ordered = sorted(sides, key=lambda side: side in objectives)
        return cls(name, {side: defined[side] for side in ordered})

    @property
    def keys(self) -> list[str]:
        """The keys of `settings` and `sweep` that reach it. Later ones win."""
        return list(dict.fromkeys(["all", *self.components, self.name]))

    @property
    def needs_authors_gate(self) -> bool:
        """Whether its definition names the gate of SFP's authors."""
        return any(each.model.get("gate") == "authors" for each in self.components.values())

    def settings(self, experiment: Experiment) -> Settings:
        """Lay its definitions, and the experiment's changes to them, over what all share."""
        values = experiment.model_dump(include={"model", "train", "selection"})
        for key in self.keys:
            if key in self.components:
                values = merged(values, self._parts(key, self.components[key]))
            if key in experiment.settings:
                values = merged(values, self._parts(key, experiment.settings[key]))
        return _with_split(values, experiment)

    def sweep(self, experiment: Experiment) -> dict[str, list[Any] | Range]:
        """Return what the experiment's sweep gives for this method, by path."""
        space = {}
        for key in self.keys:
            for path, values in experiment.sweep.get(key, {}).items():
                part = path.split(".")[0]
                if self._takes(key, part):
                    space[path] = values
        return space

    def _parts(self, key: str, method: Method) -> Settings:
        """Return the parts of a definition, or of a change, that apply here."""
        given = {part: getattr(method, part) for part in PARTS}
        return {part: values for part, values in given.items() if values and self._takes(key, part)}

    def _takes(self, key: str, part: str) -> bool:
        """Say whether a key has a say in a part. In SparseIRM+VREx, only VREx sets the loss."""
        *earlier, last = self.components
        is_swapped_out = key in earlier and bool(self.components[last].objective)
        return not (part == "objective" and is_swapped_out)


def _sides_of(name: str) -> list[str]:
    return [side.strip() for side in name.split("+")]


def keys_in_use(methods: Iterable[Any]) -> set[str]:
    """Return the keys of `settings` and `sweep` that reach one of these methods."""
    keys = {"all"}
    for name in map(str, methods):
        keys |= {name, *_sides_of(name)}
    return keys


def _with_split(values: Settings, experiment: Experiment) -> Settings:
    """Pass the experiment's `split` to the selection rule and the structure that read one."""
    if RULES[experiment.selection].reads == "sides":
        values = values | {"selection_split": (experiment.split or SplitSpec()).dump()}
    structure = _structure_class(values)
    if experiment.split and structure and "split" in structure.Settings.model_fields:
        values = merged({"structure": {"split": experiment.split.dump()}}, values)
    return values


def _structure_class(values: Settings) -> Any:
    """Return the built-in structure that these settings name, or None."""
    return built_in().get(str(values.get("structure", {}).get("name")))


def at_point(values: Settings, point: Mapping[str, Any]) -> Settings:
    """Lay one point of a sweep, such as {'train.lr': 1}, over a method's settings."""
    for path, value in point.items():
        keys = path.split(".")
        if keys[0] not in PARTS:
            raise UserError(
                f"config: the sweep key '{path}' must start with one of {', '.join(PARTS)}"
            )
        nested = value
        for key in reversed(keys):
            nested = {key: nested}
        values = merged(values, nested)
    return values


def with_shared_gate(experiment: Experiment, methods: list[Composition], place: str) -> Experiment:
    """Give every method the authors' gate if one needs it, since rivals share one network."""
    needing = [method.name for method in methods if method.needs_authors_gate]
    model = experiment.model
    if not needing or (model.get("gate") == "authors" and model.get("gates") is not False):
        return experiment
    if model.get("gate") or model.get("gates") is False:
        raise UserError(
            f"{place}: {needing[0]} has the authors' gate, and model rules it out. Rivals share "
            "one network, so use SFP, which takes any gate, or set model.gate to authors."
        )
    if any(model.get(key) for key in ("pretrained", "backbone", "start_from")):
        raise UserError(
            f"{place}: {needing[0]} has the authors' gate, which destroys a pretrained network's "
            "features. Use SFP, which is their loss on a gate that keeps them. To give every "
            "method their gate all the same, set model.gate to authors."
        )
    return experiment.replace(model=model | THEIR_GATE)


def suited_to_gate(values: Settings) -> Settings:
    """Swap in the form that a structure takes on the authors' gate, as MOD has one."""
    model = values.get("model", {})
    default_gate = "authors" if model.get("name") == "vgg11" else "scaling"
    structure = _structure_class(values)
    if (model.get("gate") or default_gate) != "authors":
        return values
    if not structure or not structure.name_on_authors_gate:
        return values
    return values | {"structure": values["structure"] | {"name": structure.name_on_authors_gate}}


def check_one_gate(runs: Mapping[str, list[RunSpec]], place: str) -> None:
    """Refuse an experiment in which only some methods have the authors' gate.

    Our own gate starts as the identity, so a network with it may stand beside one with none.
    """
    uses = {}
    for method, own in runs.items():
        uses[method] = {run.model.gates and run.model.gate == "authors" for run in own}
    first, *others = uses
    for other in others:
        if uses[other] != uses[first]:
            raise UserError(
                f"{place}: {first} and {other} have different gates, so the comparison would "
                "measure the gate. Set model.gate once, for the whole experiment."
            )
