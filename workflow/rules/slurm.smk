# What a launch on Slurm needs. sfp/planning/slurm/ submits the jobs and follows them.
import os
import re
import sys
from pathlib import Path

from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from sfp.core.files import digest
from sfp.planning.slurm.executor import SiteExecutor
from sfp.planning.slurm.tickets import Work


class ProjectExecutor(SiteExecutor):
    """Our executor, for this project's site. Snakemake makes it, and passes only these two."""

    def __init__(self, workflow, logger):
        super().__init__(workflow, logger, CONFIG.cluster, RESULTS, work_of_job)


def work_of_job(job):
    """Say what a job makes, and from what. A later launch adopts the job if that is unchanged."""
    members = list(job.jobs) if job.is_group() else [job]
    outputs = sorted(map(str, job.output))
    return Work(
        name=name_in_the_queue(members[0]),
        outputs=outputs or [f"{job.name} {members[0].wildcards_dict}"],
        runs=[name for path in outputs for name in JOBS.training.run_names(path)],
        fingerprint=digest(sorted(map(made_from, members))),
    )


def name_in_the_queue(job):
    """Name a job by its study and experiment, or else by its wildcards, and then by its rule."""
    subject = job.resources.get("label") or ".".join(job.wildcards)
    name = f"{subject}:{job.rule.name}" if subject else job.rule.name
    return re.sub(r"[^\w.:+-]", "_", name, flags=re.ASCII)[:120]


def made_from(job):
    """Describe what Snakemake would run a job again for: its code, parameters and inputs."""
    code = [job.rule.shellcmd, job.rule.script, job.rule.run_func_src]
    inputs = {str(path): modified_at(Path(path)) for path in job.input}
    return repr([code, list(job.params), inputs])


def modified_at(path):
    """Return when a file was modified, or when Snakemake finished making a folder."""
    stamp = path / ".snakemake_timestamp"
    if stamp.exists():
        return stamp.stat().st_mtime_ns
    return path.stat().st_mtime_ns if path.exists() else None


def start_on_slurm():
    """Prepare a launch on Slurm. `onstart` calls this before anything is queued."""
    # The profile's retries are for the queue. More time or memory cures nothing that runs here.
    for each in workflow.rules:
        if workflow.is_local(each) and each._restart_times is None:  # no `retries` of its own
            each.restart_times = 0


def stop_if_only_fetching():
    """End the launch that slurm/submit.sh makes to check the project and to fetch its data."""
    if "SFP_ONLY_FETCH" in os.environ:
        workflow.persistence.unlock()
        workflow.scheduler._executor.shutdown()
        sys.stdout.flush()
        os._exit(0)  # Snakemake would report SystemExit as a failure


ExecutorPluginRegistry().get_plugin("slurm").executor = ProjectExecutor

# As a default resource, the partition reaches the user's own rules too.
if CONFIG.cluster.partition:
    workflow.resource_settings._parsed_default_resources["slurm_partition"] = (
        CONFIG.cluster.partition
    )
