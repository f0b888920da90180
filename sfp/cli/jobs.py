"""`sfp job NAME ...`: what each rule runs. Jobs read frozen settings, never the live config."""

from pathlib import Path
from pkgutil import resolve_name

from sfp.core.errors import PermanentError
from sfp.planning.outputs import FILES, Outputs
from sfp.planning.plan import Plan
from sfp.planning.slurm import forbid_retry, job_options
from sfp.planning.yaml_files import read_yaml
from sfp.specs.site import Cluster

# Each takes the plan, then its rule's arguments as text. Only the one that runs is imported.
JOBS = {
    **{name: f"cli.training_jobs:{name}" for name in "fetch weights build sample train".split()},
    "train.features": "cli.training_jobs:features",
    "train.heads": "cli.training_jobs:train",
    "card": "report.card:write_card",
    "check": "report.card:check_experiment",
    "collect": "report.collect:collect_experiment",
    "shortcut": "audit.of_study:write_shortcut_report",
    "partial": "report.study:draw_partial",
    "reference": "report.study:save_reference",
    "redraw": "report.study:redraw",
    "doctor": "doctor.device:check_on_a_node",
}


def run(name: str, settings: str, *arguments: str) -> None:
    if name == "site":  # for slurm/submit.sh, which submits Snakemake itself
        cluster = Cluster(**read_yaml(Path(settings))["cluster"])
        print(*job_options(cluster, False, cluster.max_minutes), sep="\n")
        return
    plan = Plan.thaw(Path(settings))
    if name in FILES:  # the rules of version 0.1 give whole paths, and add the output's
        arguments = (Path(arguments[0]).name,) if name == "card" else arguments[:2]
    try:
        if name in JOBS:
            resolve_name(f"sfp.{JOBS[name]}")(plan, *arguments)
        else:  # a figure, a table, the summary or the report
            output = resolve_name("sfp.report.study:live_output")(plan, arguments[0])
            getattr(output, name)(*arguments[1:])
    except PermanentError as error:
        forbid_retry(plan.results, str(error))
        raise
    if name in FILES:
        Outputs(plan, plan.results).record(name, *arguments)
