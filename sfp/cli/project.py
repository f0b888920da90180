"""The commands around a project: init, status, doctor and clean.

Each imports what it needs inside its own body, so that --help answers at once.
"""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sfp.cli.overrides import add_override_options, as_snakemake_options, overrides_of
from sfp.core.errors import UserError, unknown
from sfp.core.filesystem import check_results_folder

if TYPE_CHECKING:
    from sfp.planning.plan import Plan

RESULTS = Path("results")


def add_project_commands(commands: Any) -> None:
    """Add these commands to the subparsers of `sfp`."""
    init = commands.add_parser("init", help="make a project folder")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.set_defaults(command=_init)

    status = commands.add_parser("status", help="show a study's runs and what it still needs")
    status.add_argument(
        "target",
        nargs="?",
        metavar="STUDY[.NAME]",
        help="a study, or one of its experiments, figures or tables; default: default_study",
    )
    add_override_options(status)
    status.set_defaults(command=_status)

    doctor = commands.add_parser("doctor", help="check the site, the data and the device")
    doctor.add_argument("study", nargs="?", help="default: the config's default_study")
    doctor.add_argument("--submit", action="store_true", help="check the device in a Slurm job")
    add_override_options(doctor)
    doctor.set_defaults(command=_doctor)

    clean = commands.add_parser("clean", help="list the runs and datasets that no study uses")
    clean.add_argument("--delete", action="store_true", help="and delete them")
    add_override_options(clean)
    clean.set_defaults(command=_clean)


def _init(options: argparse.Namespace) -> None:
    from sfp.planning.new_project import init_project

    init_project(options.folder)
    print(f"Made {options.folder}. In it, edit studies/example.yaml and run: snakemake --cores 2")


def _status(options: argparse.Namespace) -> None:
    from sfp.planning.status import status
    from sfp.planning.targets import targets_of

    check_results_folder(RESULTS)
    plan = _read_plan(options)
    name = options.target or plan.config.default_study
    study, _, _ = name.partition(".")
    _check_study(plan, study)
    # The target STUDY.data trains nothing, so it has no status.
    targets = targets_of(plan.config).values()
    of_the_study = {
        target.name: target
        for target in targets
        if target.name.partition(".")[0] == study and target.kind != "data"
    }
    if name not in of_the_study:
        raise UserError(unknown("target", name, of_the_study))
    print(status(plan, of_the_study[name], RESULTS, as_snakemake_options(options)))


def _doctor(options: argparse.Namespace) -> None:
    from sfp.doctor.command import doctor

    plan = _read_plan(options)
    study = options.study or plan.config.default_study
    _check_study(plan, study)
    doctor(plan, study, RESULTS, options.submit)


def _clean(options: argparse.Namespace) -> None:
    from sfp.planning.clean import clean
    from sfp.planning.project import read_plan

    check_results_folder(RESULTS)
    overrides = overrides_of(options)
    plans = [read_plan(overrides=overrides)]  # an invalid study stops the cleaning
    # The user may have launched with any one of the overrides, or with none.
    for alone in [[], *([override] for override in overrides)]:
        with suppress(UserError):  # alone, one may lack what another adds
            plans.append(read_plan(overrides=alone, strict=False))
    print(clean(plans, RESULTS, options.delete))


def _read_plan(options: argparse.Namespace) -> "Plan":
    from sfp.planning.project import read_plan

    return read_plan(overrides=overrides_of(options), strict=False)


def _check_study(plan: "Plan", study: str) -> None:
    """Refuse a study that is unknown or invalid."""
    if study not in plan.config.studies:
        raise UserError(unknown("study", study, plan.config.studies))
    plan.check(study)
