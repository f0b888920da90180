"""How a run is trained and selected."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sfp.specs.base import Count, NonNegative, Positive, Share, Spec

Selection = Literal[
    "last", "val_accuracy", "val_group_mean", "val_worst_group", "val_split", "oracle"
]
Batch = Annotated[int, Field(ge=2)]  # BatchNorm cannot train on one sample


class TrainSpec(Spec):
    steps: Count | None = None
    epochs: Positive | None = None
    batch_size: Batch | Literal["full"] = 128
    optimizer: Literal["sgd", "adam"] = "sgd"
    lr: Positive = 0.1
    momentum: Share = 0.9
    weight_decay: NonNegative = 1e-4
    schedule: Literal["cosine", "constant"] = "cosine"
    clip: NonNegative = 2.0
    augment: Literal["auto", "none", "crop", "domainbed"] = "auto"
    image_size: Count | None = None
    precision: Literal["auto", "fp32"] = "auto"
    compile: bool = False
    evaluations: Count = 10

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if (self.steps is None) == (self.epochs is None):
            raise ValueError("give either steps or epochs (set the other to null)")
        return self

    def length(self, samples: int) -> int:
        return self.steps or max(1, round((self.epochs or 0) * samples / self.batch(samples)))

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
