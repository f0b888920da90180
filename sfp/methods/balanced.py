"""ERM on even groups. Having groups is enough: batches are drawn evenly from them."""

from sfp.methods.base.objective import Criterion
from sfp.specs.parts import Groups, PartSpec


class Balanced(Criterion):
    presets = {"Balanced": {}, "ERM-even": {"objective": {"groups": "label"}}}

    class Settings(PartSpec):
        name: str = "balanced"
        groups: Groups = "auto"
