"""ERM: the mean cross-entropy, on a dense network."""

from sfp.methods.base.objective import Criterion
from sfp.methods.base.structure import Structure
from sfp.specs.parts import PartSpec


class Erm(Criterion):
    presets = {"ERM": {}}

    class Settings(PartSpec):
        name: str = "erm"


class Dense(Structure):
    class Settings(PartSpec):
        name: str = "dense"
