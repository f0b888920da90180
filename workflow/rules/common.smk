import itertools
import os
import shlex
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import yaml

from sfp.core.files import digest
from sfp.data.sources.fetch import with_addresses
from sfp.planning import rebuilds, rehearsal
from sfp.planning.jobs import RESULTS, Jobs
from sfp.planning.notices import Progress, announce, conclude, short_errors
from sfp.planning.outputs import FILES
from sfp.planning.plan import Plan
from sfp.planning.project import read_plan
from sfp.planning.yaml_files import read_yaml

# Jobs read a copy of the config that is frozen here, so editing it cannot change a queued job.
with short_errors():
    if is_main_process():
        for path in config_files():  # Snakemake has read them, and let mistakes pass
            read_yaml(Path(path))
        if not is_dry_run():  # after a launch that was killed
            rebuilds.settle(RESULTS / "data")
        PLAN = read_plan(overrides=[config], strict=False)
        for name, addresses in PLAN.config.sources.items():
            with_addresses(name, addresses)
        for name, problem in PLAN.broken.items():
            print(f"warning: the study {name} cannot run: {problem}", file=sys.stderr)
        os.environ["SFP_PLAN"] = str(PLAN.freeze(RESULTS))
    else:
        PLAN = Plan.thaw(Path(os.environ["SFP_PLAN"]))

CONFIG = PLAN.config
JOBS = Jobs(PLAN)
PROGRESS = Progress()
SFP = f"{shlex.quote(sys.executable)} -m sfp"
FROZEN = os.environ["SFP_PLAN"]
config.update(CONFIG.dump())
if "SFP_COPY_CONFIG_TO" in os.environ:  # by slurm/submit.sh
    Path(os.environ["SFP_COPY_CONFIG_TO"]).write_text(yaml.safe_dump(CONFIG.dump()))


wildcard_constraints:
    study=f"(?:{'|'.join(CONFIG.studies)})(?:{rehearsal.SUFFIX})?",
    name="[^/]+",


def dataset(name):
    """The output of a rule that adds a dataset."""
    with short_errors():
        return directory(JOBS.user_dataset(name))


@cache
def stale_datasets():
    paths = map(JOBS.data, JOBS.user_datasets)
    return [path for path in paths if JOBS.stale_dataset(path, digest(rule_that_makes(path)))]


@cache
def check_study(study):
    PLAN.check_datasets(study, JOBS.user_datasets)  # not at the top: the user's rules come last
    force([*stale_datasets(), *JOBS.damaged_or_replaced(study)])


def checked(paths, study, *names):
    """A job's inputs, once its study is checked and what is stale is marked for redoing."""
    if not is_main_process():  # a cluster job is told what to make, and plans nothing
        return []
    with short_errors():
        check_study(study)
        found = paths(study, *names)
        force(JOBS.training.unfinished)
        return found


def inputs(kind, output, paths):
    """An input function that also has `output` made again if it came from anything else."""

    def find(wildcards):
        found = checked(paths, *wildcards) if "study" in wildcards.keys() else paths(*wildcards)
        if is_main_process() and not JOBS.outputs.is_current(kind, *wildcards):
            force([output.format(**wildcards)])
        return found

    return find


def target(paths, *names):
    return lambda wildcards: checked(paths, *names)


default_study = target(JOBS.study_targets, CONFIG.default_study)


def cpu_job(megabytes, minutes):
    """Resources that grow with each attempt."""
    return {
        "mem_mb": lambda wildcards, attempt: megabytes * attempt,
        "runtime": lambda wildcards, attempt: JOBS.minutes(minutes, attempt),
    }


def asked_studies():
    names = [CONFIG.default_study if name == "all" else name for name in sorted(target_rules())]
    asked = [TARGETS[name] for name in dict.fromkeys(names) if name in TARGETS]
    return [study for paths, study, *_ in asked if paths == JOBS.study_targets]


onstart:
    if not on_one_machine():
        start_on_slurm()
    announce(PLAN, asked_studies(), RESULTS, on_one_machine())
    keep_the_terminal_short()
    outputs = list(map(Path, outputs_to_make()))
    if not on_one_machine():
        fetch_before_queueing(outputs)
    PROGRESS.start(JOBS.training.work_in(outputs))
    for path in outputs:
        if path.parent == RESULTS / "data":
            maker = rule_that_makes(str(path))
            rebuilds.set_aside(path, maker and digest(maker))


onerror:
    PROGRESS.stop()
    for path in rebuilds.settle(RESULTS / "data"):
        print(f"{path} could not be rebuilt, and is kept as it was.", file=sys.stderr)


onsuccess:
    PROGRESS.stop()
    rebuilds.settle(RESULTS / "data")
    conclude(asked_studies(), RESULTS)
