import json
import os
import shlex
import sys
from pathlib import Path

import yaml
from snakemake.utils import min_version

from sfp.config_files import overlaid, read_config
from sfp.jobs import RESULTS, Jobs, fingerprint
from sfp.notices import announce, conclude, short_errors
from sfp.plan import Plan

min_version("9.27")

# A cluster job parses this file again when it starts. It must not see the live config.
with short_errors():
    if workflow.is_main_process:
        PLAN = Plan.checked(overlaid(read_config([Path(CONFIG_FILE)]), config))
        os.environ["SFP_PLAN"] = str(PLAN.freeze(RESULTS))
    else:
        PLAN = Plan.thaw(Path(os.environ["SFP_PLAN"]))

CONFIG = PLAN.config
JOBS = Jobs(PLAN)
SFP = f"{shlex.quote(sys.executable)} -m sfp"
FROZEN = os.environ["SFP_PLAN"]
config.update(CONFIG.dump())
if "SFP_COPY_CONFIG_TO" in os.environ:  # by slurm/submit.sh
    Path(os.environ["SFP_COPY_CONFIG_TO"]).write_text(yaml.safe_dump(CONFIG.dump()))

# sbatch reads these itself; the Slurm plugin's check of an account needs an accounting database.
for variable, value in (("ACCOUNT", CONFIG.cluster.account), ("QOS", CONFIG.cluster.qos)):
    if value:
        os.environ[f"SBATCH_{variable}"] = value
# As a default resource, the partition reaches the user's own rules too.
if CONFIG.cluster.partition:
    workflow.resource_settings._parsed_default_resources["slurm_partition"] = (
        CONFIG.cluster.partition
    )


wildcard_constraints:
    study="|".join(CONFIG.studies),
    name="[^/]+",


def dataset(name):
    """The output of a rule that adds a dataset."""
    with short_errors():
        return directory(JOBS.user_dataset(name))


def checked(paths, *names):
    """A job's inputs, once the datasets' names are checked and what is stale is marked for redoing."""
    with short_errors():
        PLAN.check_datasets(JOBS.user_datasets)  # not at the top: the user's rules come last
        found = paths(*names)
        workflow.dag.forcefiles.update(JOBS.stale_datasets, JOBS.orphaned_markers())
        return found


def target(paths, *names):
    return lambda wildcards: checked(paths, *names)


def cpu_job(megabytes, minutes):
    """Resources that grow with each attempt."""
    return {
        "mem_mb": lambda wildcards, attempt: megabytes * attempt,
        "runtime": lambda wildcards, attempt: JOBS.minutes(minutes, attempt),
    }


def on_one_machine():
    """Snakemake knows its executor only after parsing, so this cannot be a constant."""
    return workflow.is_main_process and workflow.local_exec


def asked_studies():
    names = {job.rule.name for job in workflow.dag.targetjobs}
    names |= {CONFIG.default_study} if "all" in names else set()
    return [study for study in CONFIG.studies if study in names]


onstart:
    announce(PLAN, asked_studies(), RESULTS, on_one_machine())


onsuccess:
    conclude(asked_studies(), RESULTS)
