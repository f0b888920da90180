"""Where and how jobs run. None of it changes a result."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from sfp.specs.base import Count, NonNegative, Positive, Spec

SET_BY_THE_WORKFLOW = "--job-name --output --wrap --array --chdir -J -o -a -D".split()


def _one_option(text: str) -> str:
    """Check that the text is a single option for sbatch, and not one that the workflow sets."""
    if not re.fullmatch(r"--[a-z][\w-]*(=.*)?|-[A-Za-z]\S*", text):
        raise ValueError(f"write each option as --NAME or --NAME=VALUE, not '{text}'")
    name = text.split("=")[0]
    if name in SET_BY_THE_WORKFLOW or name[:2] in SET_BY_THE_WORKFLOW:
        raise ValueError(f"the workflow sets {name} itself; remove it")
    return text


Option = Annotated[str, AfterValidator(_one_option)]


class Cluster(Spec):
    """A Slurm site. A setting that is None leaves the choice to Slurm."""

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
        """Return the options for sbatch, beside a job's partition, time, memory and GPU."""
        named = {
            "account": self.account,
            "qos": self.qos,
            "constraint": self.constraint,
            "exclude": self.exclude,
        }
        if gpu and self.gpu_constraint:
            named["constraint"] = self.gpu_constraint
        options = [f"--{name}={value}" for name, value in named.items() if value]
        options += self.sbatch_options
        if gpu:
            options += self.gpu_sbatch_options
        return options

    def destinations(self) -> list[tuple[str, ...]]:
        """Return, for each cluster that jobs go to, the option that reaches it, if any."""
        found = []
        for gpu in (False, True):
            elsewhere = [each for each in self.options(gpu) if re.match(r"--clusters?=|-M", each)]
            found.append(tuple(elsewhere[-1:]))
        return list(dict.fromkeys(found))

    def gpu_resources(self) -> dict[str, str | int]:
        """Return the resources of a rule that needs a GPU, as the Slurm executor names them."""
        model = self.gpu_model
        resources: dict[str, str | int] = {}
        partition = self.gpu_partition or self.partition
        if partition:
            resources["slurm_partition"] = partition
        if self.gpu_flag == "gres":
            resources["gres"] = f"gpu:{model}:1" if model else "gpu:1"
        elif self.gpu_flag == "gpus":
            resources["gpu"] = 1
            if model:
                resources["gpu_model"] = model
        return resources


class Compute(Spec):
    """How runs use a machine."""

    threads: Count = 1
    runs_per_job: Count | None = None  # None goes by their estimated cost
    runs_per_gpu: Count = 2  # at once, on one machine
    checkpoint_seconds: NonNegative | None = None  # None goes by a checkpoint's size and cost
    deterministic: bool = False  # refuse any operation that a GPU does not repeat exactly
