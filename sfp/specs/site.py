"""Where and how jobs run. None of it changes a result."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from sfp.specs.base import Count, NonNegative, Positive, Spec


def _one_option(text: str) -> str:
    if not re.fullmatch(r"--[a-z][\w-]*(=.*)?|-[A-Za-z]\S*", text):
        raise ValueError(f"write each option as --NAME or --NAME=VALUE, not '{text}'")
    ours = ("--job-name", "--output", "--wrap", "--array", "--chdir", "-J", "-o", "-a", "-D")
    if text.split("=")[0] in ours or text[:2] in ours:
        raise ValueError(f"the workflow sets {text.split('=')[0]} itself; remove it")
    return text


Option = Annotated[str, AfterValidator(_one_option)]


class Cluster(Spec):
    partition: str | None = None
    gpu_partition: str | None = None
    account: str | None = None
    qos: str | None = None
    gpu_model: str | None = None
    gpu_flag: Literal["gpus", "gres", "none"] = "gpus"
    allow_cpu: bool = False
    max_minutes: Count = 2880
    constraint: str | None = None
    gpu_constraint: str | None = None  # for jobs with a GPU, if it differs
    exclude: str | None = None  # nodes, as sbatch takes them
    sbatch_options: tuple[Option, ...] = ()
    gpu_sbatch_options: tuple[Option, ...] = ()  # added for jobs with a GPU
    gpu_memory_gb: Positive = 16

    def options(self, gpu: bool) -> list[str]:
        """For sbatch, beside a job's partition, time, memory and GPU."""
        constraint = (self.gpu_constraint if gpu else None) or self.constraint
        named = self.model_dump(include={"account", "qos"})
        named |= {"constraint": constraint, "exclude": self.exclude}
        own = [f"--{name}={value}" for name, value in named.items() if value]
        return [*own, *self.sbatch_options, *(self.gpu_sbatch_options if gpu else ())]

    def other_clusters(self) -> list[str]:
        """The options that send jobs to another cluster, where squeue and scancel must follow."""
        options = (*self.sbatch_options, *self.gpu_sbatch_options)
        return [each for each in dict.fromkeys(options) if re.match(r"--clusters?=|-M", each)]

    def gpu_resources(self) -> dict[str, Any]:
        """As the Slurm executor names them."""
        request: dict[str, Any] = {"slurm_partition": self.gpu_partition or self.partition}
        if self.gpu_flag == "gres":
            request["gres"] = ":".join(filter(None, ["gpu", self.gpu_model, "1"]))
        elif self.gpu_flag == "gpus":
            request |= {"gpu": 1, "gpu_model": self.gpu_model}
        return {key: value for key, value in request.items() if value}


class Compute(Spec):
    threads: Count = 1
    runs_per_job: Count | None = None
    runs_per_gpu: Count = 2  # at once, on one machine
    checkpoint_seconds: NonNegative = 60
    deterministic: bool = False  # refuse any operation that a GPU does not repeat exactly
