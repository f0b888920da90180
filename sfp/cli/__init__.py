"""The `sfp` command: its arguments, and the jobs that the workflow's rules start through it."""

from sfp.cli.commands import main as main
