"""How a run is trained and selected."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sfp.specs.base import Count, NonNegative, Positive, Share, Spec

Selection = Literal[
    "last", "val_accuracy", "val_group_mean", "val_worst_group", "val_split", "val_cells", "oracle"
]
Batch = Annotated[int, Field(ge=2)]  # BatchNorm cannot train on one sample


class TrainSpec(Spec):
    steps: Count | None = None
    epochs: Positive | None = None
    batch_size: Batch | Literal["full"] = 128
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: Positive = 0.1
    momentum: Share = 0.9
    weight_decay: NonNegative = 1e-4
    schedule: Literal["cosine", "constant", "step"] = "cosine"
    warm_up: Share | None = None  # of the steps; otherwise 5% under the cosine, and else none
    step_every: Annotated[float, Field(gt=0, le=1)] | None = None  # of the steps; otherwise 0.3
    backbone_lr: NonNegative | None = None  # for all but the head and the gates
    clip: NonNegative = 2.0
    augment: Literal["auto", "none", "crop", "domainbed"] = "auto"
    image_size: Count | Literal["stored"] | None = None
    precision: Literal["auto", "fp32"] = "auto"
    compile: bool = False
    evaluations: Count = 10

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs (set the other to null)")
        if self.step_every and self.schedule != "step":
            raise ValueError("step_every needs schedule: step")
        return self

    def length(self, samples: int) -> int:
        return self.steps or max(1, round((self.epochs or 0) * samples / self.batch(samples)))

    def rate_factor(self, step: int, steps: int) -> float:
        """What the learning rates are multiplied by at a step, counted from 0."""
        warm_up = 0.05 * (self.schedule == "cosine") if self.warm_up is None else self.warm_up
        warm = min(1, (step + 1) / max(1, warm_up * steps))
        if self.schedule == "cosine":
            return warm * (1 + math.cos(math.pi * step / steps)) / 2
        if self.schedule == "step":
            return warm * 0.1 ** (step // max(1, round((self.step_every or 0.3) * steps)))
        return warm

    def with_own_adam(self, **changes: Any) -> Self:
        """For a stage that the network's optimiser and schedule do not suit."""
        plain = dict.fromkeys(("warm_up", "step_every", "backbone_lr"))
        return self.replace(optimizer="adam", schedule="cosine", **plain | changes)

    def shortened(self, share: float) -> dict[str, Any]:
        """The setting for a share of this length."""
        if self.steps:
            return {"steps": max(1, round(self.steps * share))}
        return {"epochs": (self.epochs or 0) * share}

    def batch(self, samples: int) -> int:
        return samples if self.batch_size == "full" else self.batch_size


class SplitSpec(Spec):
    """How probes find the samples that a shortcut explains."""

    steps: Count = 60
    lr: Positive = 3e-3
    q: Share = 0.7
    cross_fit: bool = True
    vet_steps: int = Field(default=200, ge=0)
    linear: bool | None = None  # linear heads in place of all that; by default, if frozen
