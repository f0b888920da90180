"""How a run is trained and selected."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sfp.specs.base import Count, NonNegative, Positive, Share, Spec

Batch = Annotated[int, Field(ge=2)]  # BatchNorm cannot train on one sample
STEP_KEYS = ("step_every", "milestones", "step_factor")
DEFAULT_SCHEDULE = dict.fromkeys(("warm_up", *STEP_KEYS))  # changes that undo those settings


class TrainSpec(Spec):
    steps: Count | None = None
    epochs: Positive | None = None
    batch_size: Batch | Literal["full"] = 128
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: Positive = 0.1
    momentum: Share = 0.9  # under Adam, its first beta
    weight_decay: NonNegative = 1e-4
    l2: NonNegative = 0  # of the parameters' squared norm, in the loss and so inside the clip
    schedule: Literal["cosine", "constant", "step"] = "cosine"
    warm_up: Share | Literal["auto"] = "auto"  # of the steps; auto is 5% under the cosine, else 0
    step_every: Annotated[float, Field(gt=0, le=1)] = 0.3  # of the steps
    milestones: tuple[Share, ...] = ()  # shares of the steps, in place of `step_every`
    step_factor: Share = 0.1
    backbone_lr: NonNegative | None = None  # for all but the head and the gates
    clip: NonNegative = 2.0
    augment: Literal["auto", "none", "crop", "domainbed"] = "auto"
    image_size: Count | Literal["stored"] | None = None
    precision: Literal["auto", "fp32"] = "auto"
    compile: bool = False
    evaluations: Count = 10
    scored_images: Count = 2500  # of training, by each evaluation; the same ones for every run

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs (set the other to null)")
        for key in STEP_KEYS:
            if key in self.model_fields_set and self.schedule != "step":
                raise ValueError(f"{key} needs schedule: step")
        if self.optimizer != "sgd" and self.momentum == 1:
            raise ValueError("under Adam, momentum must be below 1")
        return self

    def length(self, samples: int) -> int:
        return self.steps or max(1, round((self.epochs or 0) * samples / self.batch(samples)))

    def rate_factor(self, step: int, steps: int) -> float:
        """What the learning rates are multiplied by at a step, counted from 0."""
        warm_up = 0.05 * (self.schedule == "cosine") if self.warm_up == "auto" else self.warm_up
        warm = min(1, (step + 1) / max(1, warm_up * steps))
        if self.schedule == "cosine":
            return warm * (1 + math.cos(math.pi * step / steps)) / 2
        if self.schedule == "step":
            drops = step // max(1, round(self.step_every * steps))
            if self.milestones:
                drops = sum(step >= round(share * steps) for share in self.milestones)
            return warm * self.step_factor**drops
        return warm

    def with_own_adam(self, **changes: Any) -> Self:
        """For a stage that the network's optimiser and schedule do not suit."""
        plain = DEFAULT_SCHEDULE | {"backbone_lr": None, "l2": None, "momentum": 0.9}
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
    linear: bool | Literal["auto"] = "auto"  # linear heads in place of all that; auto: if frozen
