"""The `sfp` command. Each command imports what it needs, so that --help answers at once."""

import argparse
import sys
from collections.abc import Sequence

import sfp
from sfp.cli.audit import add_audit_commands
from sfp.cli.models import add_model_commands
from sfp.cli.pack import add_pack_command
from sfp.cli.project import add_project_commands
from sfp.core.errors import UserError, describe, tolerate_any_locale
from sfp.core.filesystem import use_writable_cache


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command that these words name, or else those of the command line."""
    use_writable_cache()
    tolerate_any_locale()
    words = sys.argv[1:] if arguments is None else list(arguments)
    try:
        if words[:1] == ["job"]:  # the workflow's own commands, which are not public
            from sfp.cli import jobs

            jobs.run(words[1:])
        else:
            options = _parser().parse_args(words)
            options.command(options)
    except (UserError, OSError) as error:
        sys.exit(f"error: {describe(error)}")


def _parser() -> argparse.ArgumentParser:
    """Build the parser of every public command."""
    parser = argparse.ArgumentParser(
        prog="sfp", description="Tools around the SFP pipeline. Studies are run by snakemake."
    )
    parser.add_argument("--version", action="version", version=f"sfp {sfp.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    add_project_commands(commands)
    add_pack_command(commands)
    add_model_commands(commands)
    add_audit_commands(commands)
    return parser
