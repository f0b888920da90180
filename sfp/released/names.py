"""Keep the names of stored runs and datasets, which are hashes of their settings."""

from collections.abc import Iterable, Mapping
from typing import Any

# Settings that are newer than some stored names. They enter a hash only when they are given, and
# null counts as not given. Add each new setting here.
HASHED_IF_GIVEN = frozenset(
    """across_layers binarised contrast files frozen gate l2 layers linear milestones palette
    published relu_first scored_images single_logit small_stem step_every step_factor
    warm_up""".split()
)
DFR_BY_ADAM = {"fit_share": 0.8, "steps": 300, "lr": 1e-2, "weight_decay": 1e-2}


def corrections(run: Any) -> list[int | str]:
    """The corrections that reach this run. Each renames it, so that it is trained again."""
    train, structure = run.fitting, run.structure
    divides_loss = run.objective.name in ("irm", "vrex") and run.objective.weight > 1
    is_published_dfr = structure.name == "dfr" and structure.published
    reaches: dict[int | str, bool] = {
        2: run.takes_groups_whole,  # they were drawn evenly
        "decoupled decay": train.optimizer == "adamw" and divides_loss and train.weight_decay > 0,
        "Adam's momentum": train.optimizer != "sgd" and train.momentum != 0.9,
        "DFR's selection": is_published_dfr and run.selection != "val_worst_group",
    }
    return [mark for mark, applies in reaches.items() if applies]


def was_pooled_wrongly(backbone: Mapping[str, Any]) -> bool:
    """Version 0.2 took the first token of these, whatever it was. They are fetched again."""
    kinds = ("segformer", "poolformer", "pvt_v2", "ijepa", "vit_mae", "cvt")
    return "pooling" not in backbone and backbone["config"].get("model_type") in kinds


def as_meant(part: Any) -> Any:
    """`DFR` once meant the refit by Adam, so projects change its settings without saying so."""
    by_adam = part.name == "dfr" and part.model_dump(include=set(DFR_BY_ADAM)) != DFR_BY_ADAM
    return part.replace(published=None) if by_adam and part.published else part


def sweep_as_meant(values: dict[str, Any], paths: Iterable[str]) -> dict[str, Any]:
    """A sweep over Adam's settings is by Adam at every point, the default's included."""
    swept = {path.removeprefix("structure.") for path in paths}
    if values.get("structure", {}).get("name") == "dfr" and swept & set(DFR_BY_ADAM):
        return values | {"structure": values["structure"] | {"published": None}}
    return values
