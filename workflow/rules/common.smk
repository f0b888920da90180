# Reads the plan, and defines the functions that the rules share.
# A project's Snakefile uses three names from here: SFP, dataset and default_study.
import atexit
import os
import re
import shlex
import sys
from functools import cache
from pathlib import Path

import yaml

from sfp.cli import jobs as job_code
from sfp.core.files import keep_no_memos, write_json
from sfp.core.filesystem import check_results_folder
from sfp.data.sources.fetch import with_addresses
from sfp.planning import rehearsal, resources as job_resources
from sfp.planning.behaviour import behaviour_of
from sfp.planning.dataset_rules import is_family
from sfp.planning.jobs import Jobs
from sfp.planning.launch import Launch, settle_rebuilds
from sfp.planning.notices import short_errors, warn
from sfp.planning.outputs import Digests
from sfp.planning.paths import RESULTS
from sfp.planning.plan import Plan
from sfp.planning.preparation import Preparation
from sfp.planning.project import read_plan
from sfp.planning.stale import LIST_JOBS_IN
from sfp.planning.supplies import data_dir_for
from sfp.planning.targets import targets_of
from sfp.planning.training_jobs import queue_label
from sfp.planning.yaml_files import read_yaml
from sfp.specs.figure import title_of

# The plan


def read_project():
    """Read the project's files and the command line's overrides into a plan."""
    check_results_folder(RESULTS)
    for path in config_files():  # Snakemake has read them too, but it lets mistakes pass
        read_yaml(path)
    plan = read_plan(overrides=[config], strict=False)
    for source, addresses in plan.config.sources.items():
        with_addresses(source, addresses)  # refuses a misspelt one now
    for study, problem in plan.broken.items():
        warn(f"the study {study} cannot run: {problem}")
    return plan


def freeze_plan():
    """Save the plan that jobs read, so that editing the config cannot change a queued job."""
    global FROZEN
    FROZEN = str(PLAN.freeze(RESULTS))
    os.environ.update(SFP_PLAN=FROZEN)


def any_of(names):
    """Return a regular expression that matches each of these names."""
    return "|".join(map(re.escape, names))


SFP = f"{shlex.quote(sys.executable)} -m sfp"

with short_errors():
    if not is_main_process():
        FROZEN = os.environ.get("SFP_PLAN")
        PLAN = Plan.thaw(Path(FROZEN))
    elif is_dry_run():
        keep_no_memos()
        FROZEN = "results/jobs/plan-HASH.json"
        PLAN = read_project()
    else:
        PLAN = read_project()
        freeze_plan()
        settle_rebuilds(PLAN)  # after a launch that was killed

CONFIG = PLAN.config
TARGETS = targets_of(CONFIG)
PREPARATION = Preparation(PLAN, RESULTS, SnakemakeDag(), freeze_plan)
JOBS = Jobs(PREPARATION)
DIGESTS = Digests(JOBS)
LAUNCH = Launch(JOBS)
config.update(CONFIG.dump())


wildcard_constraints:
    study=f"(?:{any_of(CONFIG.studies)})(?:{rehearsal.SUFFIX})?",
    name="[^/]+",


# For a project's Snakefile


def dataset(name):
    """Return the output of a rule that adds a dataset or, with wildcards, a family of them."""
    with short_errors():
        folder = directory(str(PREPARATION.dataset_rules.declare(name)))
    if not is_family(name):
        return folder
    include_family_rule()
    return temp(folder)


@cache
def include_family_rule():
    """Add our part of a family. Without a family, it would only clutter Snakemake's errors."""
    include_while_parsing("families.smk")


def default_study(wildcards):
    """List the files of the config's default study."""
    return planned(LAUNCH.ask_for_default, TARGETS[CONFIG.default_study])


# Inputs and params


def planned(find_files, *arguments, **wildcards):
    """Return the files that a function finds. A cluster job is told what to make, and gets none."""
    if not is_main_process():
        return []
    with short_errors():
        return find_files(*arguments, **wildcards)


def files_of(target):
    """Return the input function of a target."""
    return lambda wildcards: planned(LAUNCH.ask_for, target)


def inputs_from(find_inputs):
    """Return an input function, given one that takes the wildcards by name."""
    return lambda wildcards: planned(find_inputs, **wildcards)


def sealed_inputs_from(find_inputs, rule_name):
    """Do as `inputs_from` does, for a job that seals its outputs, and check those seals too."""

    def inputs(wildcards):
        found = planned(find_inputs, **wildcards)
        planned(JOBS.redo_if_doubtful, outputs_of(rule_name, wildcards))
        return found

    return inputs


def digest_from(find_digest):
    """Return a params function for a digest of settings and inputs. Only the launch needs it."""
    return lambda wildcards: find_digest(**wildcards) if is_main_process() else ""


def code_of(job):
    """Return a params function for a digest of all the code that a job can run."""
    return lambda wildcards: behaviour_of(job) if is_main_process() else ""


def caption_as_rst(wildcards, output):
    """Return a figure's caption for --report. A param that reads `output` triggers no rerun."""
    path = Path(output.caption)
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    return re.sub(r"([^\w\s]|_)", r"\\\1", " ".join(text.split()))


def in_report(path, category, caption=None):
    """Mark a figure's or a table's file for `snakemake --report`."""
    file_type = Path(path).suffix.removeprefix(".").upper()
    return report(
        path,
        caption=caption,
        category=category,
        subcategory="{study}",
        labels=lambda wildcards: {"name": title_of(wildcards.name), "file": file_type},
    )


# Resources


def megabytes(at_first):
    """Return a request for memory that grows with each attempt."""
    return lambda wildcards, attempt: at_first * attempt


def minutes(at_first):
    """Return a request for time that grows with each attempt."""
    return lambda wildcards, attempt: job_resources.minutes(CONFIG, at_first, attempt)


def experiment_label(wildcards):
    """Return the name by which the queue shows a job of one experiment."""
    return queue_label(wildcards.study, wildcards.name)


def training_label(wildcards):
    """Return the name by which the queue shows a training job."""
    return JOBS.training[wildcards.name].label


def training_inputs(wildcards):
    """List the inputs of a training job."""
    return JOBS.training[wildcards.name].inputs


def training_threads(wildcards):
    """Return the threads of a training job."""
    return job_resources.training_threads(CONFIG, JOBS.training[wildcards.name], on_one_machine())


def training_megabytes(wildcards, attempt):
    """Return the memory of a training job."""
    return job_resources.training_megabytes(JOBS.training[wildcards.name], attempt)


def training_minutes(wildcards, attempt):
    """Return the time of a training job."""
    return job_resources.training_minutes(CONFIG, JOBS.training[wildcards.name], attempt)


# Answers for the programs that start a dry run


def list_jobs_in(path):
    """Write the jobs that Snakemake has chosen to a JSON file, for `sfp status`."""
    listed = []
    for job in jobs_to_run():
        outputs = list(map(str, job.output))
        runs = [run.folders[0].name for run in JOBS.training.pending_runs(outputs)]
        listed.append({"rule": job.rule.name, "outputs": outputs, "runs": runs})
    write_json(path, {"jobs": listed})


if LIST_JOBS_IN in os.environ:  # a dry run has no `onsuccess`
    atexit.register(list_jobs_in, Path(os.environ[LIST_JOBS_IN]))
if "SFP_COPY_CONFIG_TO" in os.environ:  # for slurm/submit.sh
    Path(os.environ.get("SFP_COPY_CONFIG_TO")).write_text(yaml.safe_dump(CONFIG.dump()))


# The start and the end of a launch


onstart:
    if not on_one_machine():
        start_on_slurm()
    LAUNCH.start()
    keep_the_terminal_short()
    stop_if_only_fetching()
    LAUNCH.watch([str(path) for job in jobs_to_run() for path in job.output])


onsuccess:
    LAUNCH.succeed()


onerror:
    LAUNCH.fail()
