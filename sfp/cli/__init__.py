"""The `sfp` command: arguments only."""

from sfp.cli.commands import main as main
