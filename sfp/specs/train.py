"""How a run is trained, and how the split into ID and OOD samples is found."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sfp.specs.base import Count, NonNegative, Positive, Share, Spec, Steps, StepsOrZero

Batch = Annotated[int, Field(ge=2)]  # BatchNorm cannot train on one sample
STEP_KEYS = ("step_every", "milestones", "step_factor")
DEFAULT_SCHEDULE = dict.fromkeys(("warm_up", *STEP_KEYS))  # changes that undo those settings
COSINE_WARM_UP = 0.05


class TrainSpec(Spec):
    """The length, the optimiser, the schedule and the evaluations of a run."""

    steps: Count | None = None
    epochs: Positive | None = None
    batch_size: Batch | Literal["full"] = 128
    passes: Count = 1  # parts of a batch that go through the network in turn, to save memory
    optimizer: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: Positive = 0.1
    momentum: Share = 0.9  # under Adam, its first beta
    weight_decay: NonNegative = 1e-4
    l2: NonNegative = 0  # of the parameters' squared norm, in the loss and so inside the clip
    schedule: Literal["cosine", "constant", "step"] = "cosine"
    warm_up: Share | Literal["auto"] = "auto"  # a share of the steps
    step_every: Annotated[float, Field(gt=0, le=1)] = 0.3  # a share of the steps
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
    curve_images: Count | None = None  # of validation and of test, before the last step
    test_images: Count | None = None  # set by a short search, whose test figures nobody reads

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse settings that contradict each other."""
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs (set the other to null)")
        for key in STEP_KEYS:
            if self.schedule != "step" and not self.is_default(key):
                raise ValueError(f"{key} needs schedule: step")
        if self.optimizer != "sgd" and self.momentum == 1:
            raise ValueError("under Adam, momentum must be below 1")
        if self.batch_size != "full" and self.batch_size < 2 * self.passes:
            raise ValueError("each of the passes needs two samples; lower passes")
        return self

    def is_default(self, key: str) -> bool:
        """Know the two settings whose defaults follow from others."""
        if key == "warm_up" and self.warm_up == self._usual_warm_up:
            return True
        if key == "backbone_lr" and self.backbone_lr == self.lr:
            return True
        return super().is_default(key)

    def batch(self, samples: int) -> int:
        """Return the size of a batch, given the number of training samples."""
        return samples if self.batch_size == "full" else self.batch_size

    def length(self, samples: int) -> int:
        """Return the number of steps, given the number of training samples."""
        if self.epochs:
            return max(1, round(self.epochs * samples / self.batch(samples)))
        assert self.steps
        return self.steps

    def rate_factor(self, step: int, steps: int) -> float:
        """Return what the learning rates are multiplied by at a step, counted from 0."""
        warm_up = self._usual_warm_up if self.warm_up == "auto" else self.warm_up
        warmth = min(1, (step + 1) / max(1, warm_up * steps))
        if self.schedule == "cosine":
            return warmth * (1 + math.cos(math.pi * step / steps)) / 2
        if self.schedule == "step":
            return warmth * self.step_factor ** self._drops_by(step, steps)
        return warmth

    @property
    def _usual_warm_up(self) -> float:
        return COSINE_WARM_UP if self.schedule == "cosine" else 0

    def _drops_by(self, step: int, steps: int) -> int:
        """Count how often the step schedule has lowered the rate so far."""
        if self.milestones:
            return sum(step >= round(share * steps) for share in self.milestones)
        interval = max(1, round(self.step_every * steps))
        return step // interval

    def with_own_adam(self, **changes: Any) -> Self:
        """Return plain Adam, for a stage that the network's optimiser and schedule do not suit."""
        undone = DEFAULT_SCHEDULE | {"backbone_lr": None, "l2": None, "momentum": None}
        return self.replace(optimizer="adam", schedule="cosine", **undone | changes)

    def shortened(self, share: float) -> dict[str, Any]:
        """Return the change that leaves a share of this length."""
        if self.epochs:
            return {"epochs": self.epochs * share}
        assert self.steps
        return {"steps": max(1, round(self.steps * share))}


class SplitSpec(Spec):
    """How probes find the samples that a shortcut explains."""

    steps: Steps = 60
    lr: Positive = 3e-3
    q: Share = 0.7
    cross_fit: bool = True
    vet_steps: StepsOrZero = 200
    linear: bool | Literal["auto"] = "auto"  # linear heads in place of all that; auto: if frozen
