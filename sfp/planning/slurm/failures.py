"""Read a failed job's log: what it said last, and whether a retry could end otherwise.

Slurm says only FAILED, and Snakemake hides a rule's exit status. The log is all that there is to
go by for a rule of the user's, so our own jobs are judged by it too.
"""

import re
from pathlib import Path

from sfp.core.errors import MAY_PASS

TAIL_BYTES = 30_000
SHOWN_LINES = 12
WANTS_MEMORY = (
    r"\bKilled\b",
    r"SIGKILL",
    r"exit status 137",
    r"oom.kill",
    r"\b(_Array)?MemoryError",  # and not torch's OutOfMemoryError, which is about the GPU
    r"Cannot allocate memory",
    r"can't allocate memory",
    r"bad_alloc",
)
WANTS_ANOTHER_NODE = (
    r"Bus error",
    r"Illegal instruction",
    r"\bTerminated\b",
    r"SIG(BUS|ILL|TERM)",
    r"Input/output error",
    r"Stale file handle",
    r"Transport endpoint",
    r"Missing files after",  # Snakemake's words for a file system that lags
    r"ECC error",
    r"busy or unavailable",
    r"unspecified launch failure",
    r"CUDA error: (unknown|initialization) error",
)
CURABLE = re.compile("|".join([re.escape(MAY_PASS), *WANTS_MEMORY, *WANTS_ANOTHER_NODE]))
# Snakemake's own lines, which come before and after what the rule prints.
PREAMBLE = re.compile(r"^Execute \d+ jobs\.\.\.$", re.MULTILINE)
REPORT = re.compile(r"^(?:RuleException:\nCalledProcessError|Shutting down, this)", re.MULTILINE)


def read_output(log: Path) -> str:
    """Return the end of a log, from the job's last start. It is empty if the job wrote none."""
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - TAIL_BYTES))
            tail = file.read().decode(errors="replace")
    except OSError:
        return ""
    return PREAMBLE.split(tail)[-1]


def has_failed(output: str) -> bool:
    """Return whether the job's rule failed. A job that Slurm ends has no time to say so."""
    return REPORT.search(output) is not None


def is_curable(output: str) -> bool:
    """Return whether more memory or another node might help. Silence means that it never ran."""
    return not output.strip() or CURABLE.search(output) is not None


def last_words(output: str) -> list[str]:
    """Return the last lines that the rule printed, or Snakemake's if it printed none."""
    own = REPORT.split(output)[0].strip() or output
    lines = [line for line in own.splitlines() if line.strip()]
    return lines[-SHOWN_LINES:]
