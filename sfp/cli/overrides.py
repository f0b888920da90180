"""The options `--configfile` and `--config`, read as Snakemake reads them."""

import argparse
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from sfp.core.errors import UserError

SETTING = re.compile(r"(?P<key>[A-Za-z_][\w-]*)=(?P<value>.*)", re.DOTALL)
WORDS = {"": None, "True": True, "False": False}


def add_override_options(parser: argparse.ArgumentParser) -> None:
    """Give a command the options that change the project's config for one call."""
    parser.add_argument(
        "--configfile",
        "--configfiles",
        nargs="+",
        action="extend",
        type=Path,
        default=[],
        metavar="FILE",
        help="YAML files that change the config",
    )
    parser.add_argument(
        "--config",
        "-C",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help="settings that change it after those, such as data_dir=DIR",
    )


def overrides_of(options: argparse.Namespace) -> list[dict[str, Any]]:
    """Return what each file and each setting changes, in the order in which they apply."""
    from sfp.planning.yaml_files import read_yaml

    from_files = [read_yaml(path) for path in options.configfile]
    from_settings = [_read_setting(setting) for setting in options.config]
    return from_files + from_settings


def as_snakemake_options(options: argparse.Namespace) -> list[str]:
    """Return the same overrides as words for Snakemake's command line."""
    words = []
    if options.configfile:
        words += ["--configfile", *map(str, options.configfile)]
    if options.config:
        words += ["--config", *options.config]
    return words


def _read_setting(setting: str) -> dict[str, Any]:
    parts = SETTING.fullmatch(setting)
    if not parts:
        raise UserError(
            f"--config takes KEY=VALUE, as in data_dir=DIR or 'compute={{threads: 2}}', and not "
            f"'{setting}'. Put the study before --config, and give a file with --configfile."
        )
    return {parts["key"]: _read_value(parts["value"].strip("'\""))}


def _read_value(text: str) -> object:
    """Read a number, a truth value, or YAML whose leaves stay text. Anything else is text."""
    import yaml

    if text in WORDS:
        return WORDS[text]
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    try:
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        return text
