"""The commands around a project: init, status, doctor and clean."""

import argparse
from contextlib import suppress
from pathlib import Path
from typing import Any

from sfp.core.errors import UserError, unknown


def add_project_commands(commands: Any) -> None:
    init = commands.add_parser("init", help="make a project folder")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.set_defaults(command=_init)

    status = commands.add_parser("status", help="show a study's runs and what it still needs")
    doctor = commands.add_parser("doctor", help="check the site, the data and the device")
    doctor.add_argument("--submit", action="store_true", help="check the device in a Slurm job")
    clean = commands.add_parser("clean", help="list the runs and datasets that no study uses")
    clean.add_argument("--delete", action="store_true", help="and delete them")
    for each, command in ((status, _status), (doctor, _doctor), (clean, _clean)):
        if each is not clean:
            each.add_argument("study", nargs="?", help="default: the config's default_study")
        each.add_argument("--configfile", nargs="+", action="extend", type=Path, default=[])
        each.set_defaults(command=command)


def _init(options: argparse.Namespace) -> None:
    from sfp.planning.project import init_project

    init_project(options.folder)
    print(f"Made {options.folder}. In it, edit studies/example.yaml and run: snakemake --cores 2")


def _plan_and_study(options: argparse.Namespace) -> tuple[Any, str]:
    from sfp.planning.project import read_plan
    from sfp.planning.yaml_files import read_yaml

    plan = read_plan(overrides=map(read_yaml, options.configfile), strict=False)
    study = options.study or plan.config.default_study
    if study not in plan.config.studies:
        raise UserError(unknown("study", study, plan.config.studies))
    return plan, study


def _status(options: argparse.Namespace) -> None:
    from sfp.planning.status import status

    print(status(*_plan_and_study(options), Path("results"), options.configfile))


def _doctor(options: argparse.Namespace) -> None:
    from sfp.doctor.site import doctor

    doctor(*_plan_and_study(options), Path("results"), options.submit)


def _clean(options: argparse.Namespace) -> None:
    from sfp.planning.clean import clean
    from sfp.planning.project import read_plan
    from sfp.planning.yaml_files import read_yaml

    # The user may have run with any of the files, or none. An invalid study stops the cleaning.
    files = [read_yaml(path) for path in options.configfile]
    plans = [read_plan(overrides=files)]
    for alone in [[], *([file] for file in files)]:
        with suppress(UserError):  # alone, a file may lack what another adds
            plans.append(read_plan(overrides=alone, strict=False))
    print(clean(plans, Path("results"), options.delete))
