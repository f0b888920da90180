"""ERM: the mean cross-entropy on a dense network, over all samples or over even groups."""

from sfp.methods.base.structure import Criterion, Structure
from sfp.specs.run import Groups, PartSpec


class Erm(Criterion["Erm.Settings"]):
    presets = {"ERM": {}}
    splits_batches = True

    class Settings(PartSpec):
        name: str = "erm"


class Balanced(Criterion["Balanced.Settings"]):
    """Having groups is enough: batches are drawn evenly from them."""

    presets = {"Balanced": {}, "ERM-even": {"objective": {"groups": "label"}}}

    class Settings(PartSpec):
        name: str = "balanced"
        groups: Groups = "auto"


class Dense(Structure["Dense.Settings"]):
    splits_batches = True

    class Settings(PartSpec):
        name: str = "dense"
