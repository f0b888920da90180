"""ERM, empirical risk minimisation: the mean cross-entropy, over all samples or even groups.

`Balanced` is the group upweighting of Sagawa et al. 2020, "Distributionally Robust Neural
Networks for Group Shifts", done by sampling.
"""

from sfp.methods.base.structure import Criterion, Structure
from sfp.specs.run import Groups, PartSpec


class Erm(Criterion["Erm.Settings"]):
    """The mean cross-entropy, which is every objective's default."""

    presets = {"ERM": {}}
    splits_batches = True

    class Settings(PartSpec):
        name: str = "erm"


class Balanced(Criterion["Balanced.Settings"]):
    """The mean cross-entropy on even groups. Having groups is enough, since batches follow them."""

    presets = {
        "Balanced": {},
        "ERM-even": {"objective": {"groups": "label"}},
    }

    class Settings(PartSpec):
        name: str = "balanced"
        groups: Groups = "auto"


class Dense(Structure["Dense.Settings"]):
    """The structure that leaves the network and the batches alone."""

    splits_batches = True

    class Settings(PartSpec):
        name: str = "dense"
