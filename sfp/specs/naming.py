"""Which settings enter the hash that names a run or a dataset.

A setting counts only where it differs from its default. So writing a default out changes no name,
and neither does adding a setting. Changing a default needs a new revision.

Names that are on users' disks must stay, which is what the two tables below are for. They are
closed: nothing is ever added to them.
"""

from collections.abc import Callable
from typing import Any

from sfp.specs.base import Spec

# The first stored names counted these even at their defaults.
ALWAYS_COUNTED = frozenset(
    """adjustment alpha angles augment batch_size bias builder cancel clip colored compile
    counter_share cross_fit data delta error estimator eta evaluations first_length first_share
    fit_share flips freeze_bn gamma gates groups half_size images keep label_noise lr mapping_seed
    mask_length mask_lr memory model momentum name norm objective optimizer options per_class
    precision protocol prune prune_end prune_start q quantile rank rebalance reset_optimizer
    same_label schedule seed selection size source split start_step step_size steps strength
    structure target test_per_group twin_steps upweight val_like_test vet_steps weight
    weight_decay""".split()
)

# Stored names also count these, by the name of the model or method that they go with.
ALSO_COUNTED: dict[str, dict[str, Any]] = {
    "backbone": {"frozen": False},
    "resnet18": {"small_stem": False},
    "resnet50": {"small_stem": False},
    "vgg11": {"gate": "scaling"},
    "jtt": {"published": True},
    "dfr": {"published": True, "fit_share": 0.8, "steps": 300, "lr": 0.01, "weight_decay": 0.01},
}

Counted = Callable[[Spec, str], bool]


def is_counted(spec: Spec, key: str) -> bool:
    """Say whether one setting of a spec enters its name."""
    return key in ALWAYS_COUNTED or not spec.is_default(key)


def identity(spec: Spec, counted: Counted = is_counted) -> dict[str, Any]:
    """Return the settings that a name is hashed from."""
    return _counted_of(spec, spec.dump(), counted)


def _counted_of(spec: Spec, dumped: dict[str, Any], counted: Counted) -> dict[str, Any]:
    """Filter the dump of a spec, and those of the specs inside it."""
    settings = dict(ALSO_COUNTED.get(dumped.get("name", ""), {}))
    for key, value in dumped.items():
        if not counted(spec, key):
            continue
        inner = getattr(spec, key)
        settings[key] = _counted_of(inner, value, counted) if isinstance(inner, Spec) else value
    return settings
