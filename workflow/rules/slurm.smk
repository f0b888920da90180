# What a launch on Slurm needs. common.smk has read the config by now.
import asyncio
import shlex

from sfp.planning import slurm


def set_default_resource(name, value):
    workflow.resource_settings._parsed_default_resources[name] = value


def missing_from_slurm_executor():
    import snakemake_executor_plugin_slurm as plugin

    methods = "run_job check_active_jobs get_account_arg get_job_exec_suffix cancel_jobs"
    needed = [(plugin.Executor, name) for name in [*methods.split(), "additional_general_args"]]
    needed.append((plugin, "set_gres_string"))
    return [name for owner, name in needed if not hasattr(owner, name)]


def check_slurm_executor():
    if missing := missing_from_slurm_executor():
        raise WorkflowError(
            f"This version of the Slurm executor lacks {', '.join(missing)}. Nothing was queued. "
            "Run: pip install 'snakemake-executor-plugin-slurm>=2.8,<2.9'"
        )


def mend_slurm_executor(cluster, results):
    """It still submits. sfp/planning/slurm.py says what to add, and how a job ended."""
    import snakemake_executor_plugin_slurm as plugin

    if missing_from_slurm_executor():  # a launch on Slurm then stops, and a local one goes on
        return
    watch, executor = slurm.Watch(results, cluster), plugin.Executor
    submit, own_account = executor.run_job, executor.get_account_arg

    def flag(self, job):
        return watch.finish_flag(self.run_uuid, job.jobid)

    def run_job(self, job):
        flag(self, job).parent.mkdir(parents=True, exist_ok=True)
        flag(self, job).unlink(missing_ok=True)
        slurm.wait_for_controller()
        submit(self, job)

    async def check_active_jobs(self, active):
        if not active:  # the first poll can come before the executor is set up, and must not fail
            return
        flags = {info.external_jobid: flag(self, info.job) for info in active}
        verdicts = await asyncio.to_thread(watch.poll, self.run_uuid, flags)
        for info in active:
            action, why = verdicts[info.external_jobid]
            message, log = f"Slurm job {info.external_jobid}: {why}. ", info.aux["slurm_logfile"]
            if action == "wait":
                yield info
            elif action == "done":
                self.report_job_success(info)
                if not self.workflow.executor_settings.keep_successful_logs:
                    log.unlink(missing_ok=True)
            elif action == "resubmit":
                logger.warning(f"{message}It is submitted again, and will resume.")
                self._submit_job(info.job)
            else:
                if action == "give up":
                    info.job.attempt = max(info.job.attempt, info.job.restart_times + 1)
                self.report_job_error(info, msg=message, aux_logs=[str(log)])

    def get_account_arg(self, job):
        """Its guess and its check both need an accounting database."""
        return own_account(self, job) if job.resources.get("slurm_account") else iter([""])

    def options(job):
        return " " + shlex.join(slurm.sbatch_options(cluster, dict(job.resources.items())))

    executor.run_job, executor.check_active_jobs = run_job, check_active_jobs
    executor.get_account_arg, plugin.set_gres_string = get_account_arg, options
    executor.cancel_jobs = lambda self, active: watch.cancel_all(self.run_uuid)
    executor.get_job_exec_suffix = lambda self, job: shlex.join(["touch", str(flag(self, job))])
    # No job step: its srun loses SLURM_CONF, and one task on one node needs none.
    executor.additional_general_args = lambda self: ""


def start_on_slurm():
    """Check that this launch can use Slurm. `onstart` calls this before anything is queued."""
    check_slurm_executor()


if is_main_process():
    mend_slurm_executor(CONFIG.cluster, RESULTS)
# As a default resource, the partition reaches the user's own rules too.
if CONFIG.cluster.partition:
    set_default_resource("slurm_partition", CONFIG.cluster.partition)
