"""The `sfp` command. Each command imports what it needs, so that --help answers at once."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import sfp
from sfp.cli.models import add_model_commands
from sfp.cli.sources import add_source_options, count, source_of
from sfp.core.errors import UserError, describe, tolerate_any_locale, unknown


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    tolerate_any_locale()
    try:
        if arguments[:1] == ["job"]:  # the workflow's own commands, which are not public
            from sfp.cli import jobs

            jobs.run(*arguments[1:])
        else:
            options = _parser().parse_args(arguments)
            options.command(options)
    except (UserError, OSError) as error:
        sys.exit(f"error: {describe(error)}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sfp", description="Tools around the SFP pipeline. Studies are run by snakemake."
    )
    parser.add_argument("--version", action="version", version=f"sfp {sfp.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    init = commands.add_parser("init", help="make a project folder")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.set_defaults(command=_init)

    pack = commands.add_parser("pack", help="turn a manifest or image folders into a dataset")
    pack.add_argument("source", type=Path, help="a manifest, or class/ or domain/class/ folders")
    pack.add_argument("out", type=Path, help="the dataset folder to write")
    pack.add_argument("--size", type=count, required=True, help="side of the stored images")
    add_source_options(pack)
    pack.add_argument("--seed", type=int, default=0, help="of the split, where none is given")
    pack.add_argument("--augment", choices=("none", "crop", "domainbed"), default="none")
    shortcut = "the shortcut, where training images have no attributes to show it"
    pack.add_argument("--aligned", nargs="+", default=[], metavar="CLASS=ATTRIBUTE", help=shortcut)
    pack.set_defaults(command=_pack)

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

    add_model_commands(commands)
    return parser


def _init(options: argparse.Namespace) -> None:
    from sfp.planning.project import init_project

    init_project(options.folder)
    print(f"Made {options.folder}. In it, edit studies/example.yaml and run: snakemake --cores 2")


def _pack(options: argparse.Namespace) -> None:
    from sfp.data.packing.pack import pack
    from sfp.deploy.outputs import check_output

    check_output(options.out, [options.source])
    aligned, seed = dict(pair.partition("=")[::2] for pair in options.aligned), options.seed % 2**32
    pack(source_of(options), options.out, options.size, seed, options.augment, aligned)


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
