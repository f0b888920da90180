"""What planning needs of Snakemake while that builds its graph of jobs.

The package never imports Snakemake. workflow/rules/internals.smk fills this in.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sfp.core.files import digest


@dataclass(frozen=True)
class MatchingRule:
    """A rule whose output matches a path."""

    name: str
    definition: str  # what it runs and what it is given, as text
    wildcards: dict[str, str]  # as they match the path
    inputs: list[Path]  # without those that a function gives

    @property
    def digest(self) -> str:
        """A digest that changes when the rule is edited."""
        return digest(self.definition)


class Dag(Protocol):
    """Snakemake's graph of jobs. Paths are relative to the project."""

    def is_launch(self) -> bool:
        """Say whether jobs will really run. If not, as in a dry run, nothing may be written."""

    def on_one_machine(self) -> bool:
        """Say whether jobs run here, and not on a cluster."""

    def rules_that_make(self, path: Path) -> list[MatchingRule]:
        """List the user's rules that have this path as an output."""

    def remembers(self, output: Path) -> bool:
        """Say whether Snakemake has a record of how this output was made."""

    def force(self, outputs: Iterable[Path]) -> None:
        """Have these outputs made again, if any job needs them."""

    def notice(self, path: Path) -> None:
        """Tell Snakemake of a file that was written since it listed the file's folder."""

    def treat_as_old(self, path: Path) -> None:
        """Keep this input's time from making any job run."""
