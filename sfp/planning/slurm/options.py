"""What to ask sbatch for, given the site's settings and a job's resources."""

from collections.abc import Mapping

from sfp.specs.site import Cluster

# The resources with which a rule overrides the site, and the option that each stands for.
RULE_OPTIONS = {"slurm_account": "--account", "qos": "--qos", "constraint": "--constraint"}
HANDOVER_SECONDS = 180  # before its time limit, the controlling job is told to hand over


def sbatch_options(cluster: Cluster, resources: Mapping[str, object]) -> list[str]:
    """Return a job's options beside its partition, time, memory and cores."""
    gpu_options = _gpu_options(resources)
    own = {option: resources[name] for name, option in RULE_OPTIONS.items() if resources.get(name)}
    site = cluster.options(gpu=bool(gpu_options))
    return [
        *gpu_options,
        *(f"{option}={value}" for option, value in own.items()),
        *(option for option in site if option.split("=")[0] not in own),
    ]


def _gpu_options(resources: Mapping[str, object]) -> list[str]:
    """Write the request for a GPU. Snakemake's plugin would refuse a model with a hyphen."""
    options = []
    if resources.get("gres"):
        options.append(f"--gres={resources['gres']}")
    if resources.get("gpu_model"):
        options.append(f"--gpus={resources['gpu_model']}:{resources.get('gpu') or 1}")
    elif resources.get("gpu"):
        options.append(f"--gpus={resources['gpu']}")
    return options


def job_options(cluster: Cluster, gpu: bool, minutes: int) -> list[str]:
    """Return the options of a job that Snakemake does not submit, such as the doctor's."""
    resources = cluster.gpu_resources() if gpu else {"slurm_partition": cluster.partition}
    options = [f"--time={minutes}", *sbatch_options(cluster, resources)]
    partition = resources.get("slurm_partition")
    return [f"--partition={partition}", *options] if partition else options


def controller_options(cluster: Cluster) -> list[str]:
    """Return the options of the job in which slurm/submit.sh runs Snakemake itself."""
    notice = min(HANDOVER_SECONDS, cluster.max_minutes * 60 // 4)
    options = job_options(cluster, gpu=False, minutes=cluster.max_minutes)
    return [*options, f"--signal=B:USR1@{notice}"]
