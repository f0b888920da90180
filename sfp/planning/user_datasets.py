"""The names and folders of the datasets that a user's own rules make.

A rule with `output: dataset("pets")` makes one dataset. A rule with a wildcard, such as
`dataset("shapes_{bias}")`, makes a family, and an experiment names a member: `shapes_0.9`.
If the rule has the wildcard `seed`, an experiment may leave that one open, as in
`shapes_0.9_{seed}`, and `data_per_seed` then gives each training seed a member of its own.
"""

from sfp.core.errors import UserError
from sfp.core.files import digest
from sfp.specs.study import Experiment

SEED = "{seed}"
# This member stands for all of an experiment's: on its data card, in its checks, and in a search.
USUAL_SEED = 0


def member_name(dataset: str, seed: int = USUAL_SEED) -> str:
    """Return the dataset's name, with this seed in place of any `{seed}`."""
    return dataset.replace(SEED, str(seed))


def folder_of(dataset: str, seed: int = USUAL_SEED) -> str:
    """Return the name of the dataset's folder in results/data."""
    name = member_name(dataset, seed)
    return f"{name}-{digest(name)}"


def name_in(folder: str) -> str:
    """Return the name of the dataset that this folder holds."""
    name, _, _ = folder.rpartition("-")
    return name


def check_name(experiment: Experiment, place: str) -> None:
    """Refuse a name that cannot be a folder's, or that disagrees with `data_per_seed`.

    Args:
        experiment: An experiment whose dataset the config does not define.
        place: Where the config defines the experiment, for the message.
    """
    name = experiment.dataset
    if set("{}/") & set(member_name(name)):
        raise UserError(
            f"{place}.dataset: '{name}' may not hold a slash, or any wildcard but {SEED}. "
            "Name one dataset, such as shapes_0.9."
        )
    if experiment.data_per_seed and SEED not in name:
        raise UserError(
            f"{place}.data_per_seed: it needs a built-in dataset that has a seed, or a rule of "
            f"yours with the wildcard {SEED}. Write '{name}_{SEED}' in the rule and under dataset."
        )
    if SEED in name and not experiment.data_per_seed:
        raise UserError(
            f"{place}.dataset: '{name}' is drawn anew for each seed. Add data_per_seed: true, "
            f"or put a number in place of {SEED}."
        )
