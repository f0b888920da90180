"""The one exception that reaches users as a message instead of a traceback, and its wording."""

import difflib
import errno
import io
import sys
from collections.abc import Iterable, Sequence

# On Slurm, a job that fails with these words in its message is retried.
MAY_PASS = "Another attempt may succeed"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class UserError(Exception):
    """Bad input or a bad environment. The message names the place, the cause and the fix."""


def tolerate_any_locale() -> None:
    """Escape what the terminal cannot show, so that a name or a sign never ends a job."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def describe(error: Exception) -> str:
    """Word any exception as a message without a traceback."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        return (
            f"no room to write {error.filename or 'the results'} ({error.strerror}). Free some "
            "space and run the same command again; finished work is intact."
        )
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return f"{type(error).__name__}: {error}"


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Word a misspelt name, with the nearest valid one, or else all of them."""
    by_lower_case = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    if nearest:
        return f"unknown {kind} '{name}'; did you mean '{by_lower_case[nearest[0]]}'?"
    choices = ", ".join(by_lower_case.values()) or "(none)"
    return f"unknown {kind} '{name}'; choose from: {choices}"


def listing(problems: Sequence[str], most: int = 20) -> str:
    """Indent problems one to a line, cutting a long list short."""
    lines = list(problems[:most])
    if len(problems) > most:
        lines.append(f"... and {len(problems) - most} more")
    return "".join(f"\n  {line}" for line in lines)


def first_few(names: list[str], most: int = 5) -> str:
    """Join names with commas, cutting a long list short."""
    shown = ", ".join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most} more"
    return shown
