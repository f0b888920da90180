"""What a check found, and how that is printed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """The result of one check. A note is worth knowing, and does not stop a launch."""

    level: Literal["ok", "note", "FAIL"]
    text: str


def show(findings: Iterable[Finding]) -> int:
    """Print each finding as soon as it is made, and return the number of failures."""
    failures = 0
    for finding in findings:
        print(f"{finding.level:5} {finding.text}", flush=True)
        if finding.level == "FAIL":
            failures += 1
    return failures
