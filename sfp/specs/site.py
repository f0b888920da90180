"""Where and how jobs run, and how figures look. None of it changes a result."""

from typing import Annotated, Literal

from pydantic import Field

from sfp.specs.base import Count, NonNegative, Positive, Spec


class Style(Spec):
    font_size: Positive = 8
    column_width: Positive = 3.33
    page_width: Positive = 7.0
    dpi: Count = 200
    font: str | None = None
    colors: dict[
        str, Annotated[str, Field(pattern=r"^(#[0-9A-Fa-f]{6}|[a-z:]+)$")]
    ] = {}  # by method
    names: dict[str, str] = {}  # what a method, a class or a group is shown as


class Cluster(Spec):
    partition: str | None = None
    gpu_partition: str | None = None
    account: str | None = None
    qos: str | None = None
    gpu_model: str | None = None
    gpu_flag: Literal["gpus", "gres", "none"] = "gpus"
    allow_cpu: bool = False
    max_minutes: Count = 2880


class Compute(Spec):
    threads: Count = 1
    runs_per_job: Count | None = None
    checkpoint_seconds: NonNegative = 60
