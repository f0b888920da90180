"""`sfp job NAME PLAN ...`: what each rule runs. It is not a public command.

A job takes the plan that was frozen at launch, never the live config, and then its rule's
arguments as text. It imports what it needs inside its own body. That keeps the other jobs quick,
and it is how the workflow finds the code whose change must run the job again.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from sfp.core.filesystem import check_results_folder
from sfp.planning import seals
from sfp.planning.plan import Plan


def run(arguments: Sequence[str]) -> None:
    """Run one job, given the words that follow `sfp job`."""
    parser = argparse.ArgumentParser(prog="sfp job")
    parser.add_argument("name", choices=[*JOBS, "site"])
    parser.add_argument("settings", type=Path, help="a frozen plan; for site, a config")
    parser.add_argument("arguments", nargs="*")
    parser.add_argument("--seal", nargs="+", type=Path, default=[], help="the job's outputs")
    options = parser.parse_args(arguments)
    if options.name == "site":
        site(options.settings)
        return
    plan = Plan.thaw(options.settings)
    check_results_folder(plan.results)
    JOBS[options.name](plan, *options.arguments)
    for output in options.seal:
        seals.seal(output, plan.results)


# Data


def fetch(plan: Plan, source: str, data_dir: str = "") -> None:
    """Find or download a source of raw data."""
    from sfp.planning.supplies import fetch_source

    fetch_source(plan, source, data_dir)


def weights(plan: Plan, key: str, file: str) -> None:
    """Find or download pretrained weights."""
    from sfp.planning.supplies import fetch_weights

    fetch_weights(plan, key, Path(file))


def build(plan: Plan, dataset: str, threads: str) -> None:
    """Build a built-in dataset, given the path of its folder."""
    from sfp.data.builders.build import build as build_recipe

    folder = Path(dataset).name
    build_recipe(plan.recipes()[folder], plan.results, int(threads), folder)


def sample(plan: Plan, folder: str) -> None:
    """Write a few of a dataset's images, shrunk, for a rehearsal."""
    from sfp.data.builders.build import write_sample
    from sfp.planning import rehearsal

    data = plan.results / "data"
    source = data / rehearsal.source_of_sample(folder)
    write_sample(source, data / folder, rehearsal.SIDE, rehearsal.CAVEAT)


def card(plan: Plan, folder: str) -> None:
    """Describe a dataset."""
    from sfp.report.card import write_card

    write_card(plan, folder)


def check(plan: Plan, study: str, experiment: str) -> None:
    """Refuse an experiment whose dataset lacks what it needs."""
    from sfp.report.check import check_experiment

    check_experiment(plan, study, experiment)


# Training


def train(plan: Plan, threads: str, job_file: str) -> None:
    """Train the runs of one job."""
    from sfp.cli.training_jobs import train_job

    train_job(plan, Path(job_file), int(threads))


def features(plan: Plan, threads: str, job_file: str) -> None:
    """Compute a frozen backbone's features of one dataset."""
    from sfp.cli.training_jobs import features_job

    features_job(plan, Path(job_file), int(threads))


# Results


def collect(plan: Plan, study: str, experiment: str) -> None:
    """Reduce an experiment's runs to the files that figures and tables read."""
    from sfp.report.collect import collect_experiment

    collect_experiment(plan, study, experiment)


def shortcut(plan: Plan, study: str, experiment: str) -> None:
    """Write an experiment's shortcut report."""
    from sfp.audit.of_study import write_shortcut_report

    write_shortcut_report(plan, study, experiment)


def figure(plan: Plan, study: str, name: str) -> None:
    """Draw one figure."""
    from sfp.report.study import write_figure

    write_figure(plan, study, name)


def table(plan: Plan, study: str, name: str) -> None:
    """Write one table."""
    from sfp.report.study import write_table

    write_table(plan, study, name)


def summary(plan: Plan, study: str) -> None:
    """Write a study's summary and its list of runs."""
    from sfp.report.study import write_summary

    write_summary(plan, study)


def report(plan: Plan, study: str) -> None:
    """Write a study's report."""
    from sfp.report.study import write_report

    write_report(plan, study)


def partial(plan: Plan, study: str) -> None:
    """Draw what has finished of a study."""
    from sfp.report.study import draw_partial

    draw_partial(plan, study)


def reference(plan: Plan, study: str) -> None:
    """Save a study's results, to be committed."""
    from sfp.report.study import save_reference

    save_reference(plan, study)


def redraw(plan: Plan, *study: str) -> None:
    """Draw the reference results of the study that is given, or of all."""
    from sfp.report.study import redraw as redraw_reference

    redraw_reference(plan, *study)


# The cluster


def doctor(plan: Plan, study: str) -> None:
    """Check the device of the node that `sfp doctor --submit` was given."""
    from sfp.doctor.command import check_on_a_node

    check_on_a_node(plan, study)


def site(config_file: Path) -> None:
    """Print the options of sbatch with which slurm/submit.sh submits Snakemake itself."""
    from sfp.planning.slurm.options import controller_options
    from sfp.planning.yaml_files import read_yaml
    from sfp.specs.site import Cluster

    cluster = Cluster(**read_yaml(config_file)["cluster"])
    print(*controller_options(cluster), sep="\n")


JOBS: dict[str, Callable[..., None]] = {
    "fetch": fetch,
    "weights": weights,
    "build": build,
    "sample": sample,
    "card": card,
    "check": check,
    "train": train,
    "features": features,
    "collect": collect,
    "shortcut": shortcut,
    "figure": figure,
    "table": table,
    "summary": summary,
    "report": report,
    "partial": partial,
    "reference": reference,
    "redraw": redraw,
    "doctor": doctor,
}
