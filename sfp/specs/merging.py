"""The one rule by which settings are laid over each other."""

from collections.abc import Mapping
from typing import Any

# These outlast a change of model, since losing them unnoticed would change an experiment.
LASTING = ("gates", "gate", "freeze_bn")


def merged(base: Mapping[str, Any], *layers: Mapping[str, Any]) -> dict[str, Any]:
    """Lay settings over `base`, later ones winning, and leave the arguments as they are.

    Mappings are merged key by key, and anything else is replaced, lists included. A model, an
    objective or a structure that is given another name starts from that one's defaults.
    """
    result = dict(base)
    for layer in layers:
        for key, new in layer.items():
            old = result.get(key)
            if isinstance(old, Mapping) and isinstance(new, Mapping):
                result[key] = merged(_carried_over(old, new), new)
            else:
                result[key] = new
    return result


def implied_name(part: Mapping[str, Any]) -> str | None:
    """Return the name that a model or a method has by naming a file or a backbone."""
    if part.get("file") or part.get("start_from"):
        return "plugin"
    if part.get("backbone"):
        return "backbone"
    return None


def _carried_over(old: Mapping[str, Any], new: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the old settings that still apply under the new ones."""
    old_name = old.get("name") or implied_name(old)
    new_name = new.get("name") or implied_name(new)
    if not old_name or not new_name or old_name == new_name:
        return old
    # Another ResNet keeps `pretrained`, so that weights which do not fit it are refused.
    lasting = LASTING if implied_name(new) else (*LASTING, "pretrained")
    return {key: value for key, value in old.items() if key in lasting}
