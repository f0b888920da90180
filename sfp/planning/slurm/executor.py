"""Snakemake's Slurm executor, with our tracker in place of its submitting and polling.

The plugin counts a refused submission as a failed job, retries every failure, forgets its jobs
when it is ended, and waits for ever on several ways that a job can end. It still turns a rule's
resources into sbatch's options.
"""

import shlex
import threading
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

from snakemake_executor_plugin_slurm import Executor
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.settings import SharedFSUsage

from sfp.planning.slurm.commands import leave_allocation
from sfp.planning.slurm.options import sbatch_options
from sfp.planning.slurm.tickets import Work
from sfp.planning.slurm.tracker import Action, Request, Tracker, Verdict
from sfp.specs.site import Cluster

Job = Any  # Snakemake's class, which the package does not import
SET_BY_THE_TRACKER = ("--job-name", "--output", "--comment")
# A job keeps its source cache on its node, where the home may be read-only. It keeps Snakemake's
# records there too, so its outputs count as incomplete until a launch has seen it end.
KEPT_ON_THE_NODE = {SharedFSUsage.SOURCE_CACHE, SharedFSUsage.PERSISTENCE}


class SiteExecutor(Executor):
    """Runs jobs on the site that `cluster` describes. `work_of` says what a job makes."""

    def __init__(
        self,
        workflow: Any,
        logger: Any,
        cluster: Cluster,
        results: Path,
        work_of: Callable[[Job], Work],
    ) -> None:
        self.cluster = cluster
        self.work_of = work_of
        self.requests: dict[Job, Request] = {}
        self.wake = threading.Event()
        self.is_cancelled = False
        self.polling = threading.Lock()
        storage = workflow.storage_settings
        storage.shared_fs_usage = frozenset(storage.shared_fs_usage) - KEPT_ON_THE_NODE
        leave_allocation()
        super().__init__(workflow, logger)  # which starts the thread that polls
        self._fallback_partition = ""  # Slurm knows its own default
        self.tracker = Tracker(results, cluster, self.slurm_logdir, logger.warning)

    def additional_general_args(self) -> str:
        """Ask for no job step: its srun loses SLURM_CONF, and one task on one node needs none."""
        return "--quiet rules progress host"

    def run_jobs(self, jobs: list[Job]) -> None:
        """Hand jobs to the thread that polls, so that a full queue blocks nothing else."""
        for job in jobs:
            self.run_job_pre(job)
            self.requests[job] = self._request(job)
            self.report_job_submission(SubmittedJobInfo(job))
        self.wake.set()

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        """Advance every job, and yield those that have not ended."""
        if not active_jobs:
            return
        with self.polling:
            self.tracker.look()
            for info in active_jobs:
                if self.is_cancelled:
                    return
                verdict = self.tracker.advance(self.requests[info.job])
                if verdict.action is Action.WAIT:
                    yield info
                else:
                    self._report(info, verdict)

    async def sleep(self) -> None:
        """Wait for the next poll, or until there are new jobs to submit."""
        if self.wake.wait(self.next_seconds_between_status_checks):
            time.sleep(0.5)  # for those that become ready together
            self.wake.clear()

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        """Cancel this launch's jobs. `active_jobs` lacks those that are being polled."""
        self.is_cancelled = True
        with self.polling:
            self.tracker.cancel(list(self.requests.values()))

    def shutdown(self) -> None:
        self.wake.set()
        super().shutdown()

    def _request(self, job: Job) -> Request:
        partition = self.get_partition_arg(job)
        site_options = sbatch_options(self.cluster, dict(job.resources.items()))
        return Request(
            work=self.work_of(job),
            command=self.format_job_exec(job),
            options=[*self._plugin_options(job, partition), *site_options],
            comment=f"rule_{job.name}",
            lane=" ".join([partition, *site_options]),
            minutes=int(job.resources.get("runtime") or 0),
        )

    def _plugin_options(self, job: Job, partition: str) -> list[str]:
        """Return the plugin's options for a job's partition, time, memory and cores."""
        unused = dict.fromkeys(("run_uuid", "slurm_logfile", "comment_str", "account"), "")
        given = unused | {"partition": partition, "workdir": self.workflow.workdir_init}
        command = get_submit_command(job, given, self.executor_settings, self._failed_nodes)
        options = shlex.split(command)[1:]
        for name in SET_BY_THE_TRACKER:
            position = options.index(name)
            del options[position : position + 2]
        return options

    def _report(self, info: SubmittedJobInfo, verdict: Verdict) -> None:
        job: Job = info.job
        del self.requests[job]
        if verdict.action is Action.DONE:
            if verdict.log and not self.executor_settings.keep_successful_logs:
                verdict.log.unlink(missing_ok=True)
            self.report_job_success(info)
            return
        if verdict.action is Action.GIVE_UP:
            job.attempt = max(job.attempt, job.restart_times + 1)
        logs = [str(verdict.log)] if verdict.log else []
        self.report_job_error(info, msg=f"{verdict.why}\n", aux_logs=logs)
