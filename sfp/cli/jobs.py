"""`sfp job NAME ...`: what each rule runs. Jobs read frozen settings, never the live config."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from sfp.core.errors import Hopeless, UserError
from sfp.core.files import read_json
from sfp.planning.freshness import Freshness
from sfp.planning.jobs import RESULTS
from sfp.planning.plan import Plan
from sfp.planning.slurm import forbid_retry
from sfp.specs.run import RunSpec
from sfp.specs.site import Cluster
from sfp.store.features import are_current
from sfp.store.identity import is_finished


def run(name: str, settings: str, *arguments: str) -> None:
    if name == "site":
        print_sbatch_options(Path(settings))
    else:
        plan = Plan.thaw(Path(settings))
        try:
            COMMANDS[name](plan, *arguments)
        except Hopeless as error:
            forbid_retry(RESULTS, str(error))
            raise
        if name == "card":
            Freshness(plan, RESULTS).record(name, Path(arguments[0]).name)
        elif name in ("check", "collect", "shortcut", "figure", "table", "summary", "report"):
            Freshness(plan, RESULTS).record(name, *arguments[:2])


def print_sbatch_options(config: Path) -> None:
    """For slurm/submit.sh, which submits Snakemake itself."""
    from sfp.planning.yaml_files import read_yaml

    cluster = Cluster(**read_yaml(config)["cluster"])
    partition = [f"--partition={cluster.partition}"] if cluster.partition else []
    print(*partition, f"--time={cluster.max_minutes}", *cluster.options(gpu=False), sep="\n")


def fetch(plan: Plan, source: str, data_dir: str = "") -> None:
    from sfp.data.sources import fetch

    if data_dir and not Path(data_dir).exists():
        raise UserError(f"data_dir {data_dir} does not exist. Correct it, or leave it out.")
    fetch.fetch(source, Path(data_dir) if data_dir else None, RESULTS, plan.config.download)


def weights(plan: Plan, key: str, target: str) -> None:
    from sfp.training.pretrained import get_weights

    data_dir = Path(plan.config.data_dir).expanduser() if plan.config.data_dir else None
    get_weights(plan.files.origin(key), Path(target), data_dir, plan.config.download)


def build(plan: Plan, folder: str, threads: str) -> None:
    from sfp.data.builders import build

    build.build(plan.recipes()[Path(folder).name], RESULTS, int(threads))


def card(plan: Plan, data: str, out: str) -> None:
    from sfp.report.card import write_card

    write_card(Path(data), Path(out))


def check(plan: Plan, study: str, experiment: str) -> None:
    from sfp.report.needs import check_experiment

    check_experiment(plan, study, experiment, RESULTS)


def train(plan: Plan, threads: str, job: str) -> None:
    """`job` is a training job's file or, from the rules of version 0.1, its runs."""
    from sfp.training.gpus import least_busy_gpu, no_gpu
    from sfp.training.runner import import_training, train_run
    from sfp.training.together import train_together

    specs = json.loads(job) if job.startswith("[") else read_json(Path(job))["runs"]
    runs, compute = [RunSpec(**spec) for spec in specs], plan.config.compute
    if all(is_finished(run, RESULTS) for run in runs):
        return
    one = partial(
        train_run,
        results=RESULTS,
        checkpoint_seconds=compute.checkpoint_seconds,
        threads=min(compute.threads, int(threads)),
        allow_cpu=plan.config.cluster.allow_cpu,
    )
    import_training()
    # Heads on stored features are quicker on a CPU, which also leaves the GPUs to others.
    heads = all(run.model.frozen and are_current(run, RESULTS) for run in runs)
    seat = no_gpu if heads else partial(least_busy_gpu, RESULTS, compute.runs_per_gpu)
    workers = max(1, int(threads) // compute.threads)
    train_together(runs, one, workers, seat)


def features(plan: Plan, threads: str, job: str) -> None:
    from sfp.training.features import compute_features
    from sfp.training.gpus import least_busy_gpu
    from sfp.training.hardware import Hardware

    run, config = RunSpec(**read_json(Path(job))["runs"][0]), plan.config
    with least_busy_gpu(RESULTS, config.compute.runs_per_gpu):
        hardware = Hardware.for_job(run.train.precision, int(threads), config.cluster.allow_cpu)
        compute_features(run, RESULTS, None, hardware, config.compute.checkpoint_seconds)


def collect(plan: Plan, study: str, experiment: str, out: str) -> None:
    from sfp.report.collect import collect_experiment

    collect_experiment(plan, study, experiment, RESULTS, Path(out))


def shortcut(plan: Plan, study: str, experiment: str, out: str) -> None:
    from sfp.deploy.audit.of_study import write_shortcut_report

    write_shortcut_report(plan, study, experiment, RESULTS, Path(out))


def publish(plan: Plan, what: str, study: str, *name: str) -> None:
    from sfp.report.snapshots import live_output

    getattr(live_output(plan, study, RESULTS), what)(*name)


def doctor(plan: Plan, study: str) -> None:
    from sfp.deploy.doctor.device import check_on_a_node
    from sfp.deploy.doctor.visit import show

    sys.exit(show(check_on_a_node(plan, study, RESULTS)) > 0)


def report(plan: Plan, study: str) -> None:
    from sfp.report.page import write_report
    from sfp.report.snapshots import live_output

    write_report(live_output(plan, study, RESULTS))


def draw_partial(plan: Plan, study: str) -> None:
    from sfp.report import snapshots

    snapshots.draw_partial(plan, study, RESULTS)


def reference(plan: Plan, study: str) -> None:
    from sfp.report import snapshots

    snapshots.save_reference(plan, study, RESULTS)


def redraw(plan: Plan) -> None:
    from sfp.report import snapshots

    snapshots.redraw(plan.config.style, RESULTS)


COMMANDS: dict[str, Any] = {
    "fetch": fetch,
    "weights": weights,
    "build": build,
    "card": card,
    "check": check,
    "doctor": doctor,
    "features": features,
    "train": train,
    "collect": collect,
    "shortcut": shortcut,
    "figure": lambda plan, *names: publish(plan, "figure", *names),
    "table": lambda plan, *names: publish(plan, "table", *names),
    "summary": lambda plan, study: publish(plan, "summary", study),
    "report": report,
    "partial": draw_partial,
    "reference": reference,
    "redraw": redraw,
}
