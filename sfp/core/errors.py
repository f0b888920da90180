"""The one exception that reaches users as a message instead of a traceback."""

import difflib
import errno
import io
import sys
from collections.abc import Iterable, Sequence


class UserError(Exception):
    """Bad input or a bad environment. The message names the place, the cause and the fix."""


class PermanentError(UserError):
    """A failure that a retry would only repeat."""


def tolerate_any_locale() -> None:
    """A name or a sign that the terminal cannot show must not end a job."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"no room to write {error.filename or 'the results'} ({error.strerror}). Free some "
            "space and run the same command again; finished work is intact."
        )
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"


def unknown(kind: str, name: object, valid: Iterable[str]) -> str:
    """Word a misspelt name, with the nearest valid one."""
    by_lower = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.5)
    if nearest:
        return f"unknown {kind} '{name}'; did you mean '{by_lower[nearest[0]]}'?"
    return f"unknown {kind} '{name}'; choose from: {', '.join(by_lower.values()) or '(none)'}"


def listing(problems: Sequence[str], most: int = 20) -> str:
    """Indent problems one to a line, cutting a long list short."""
    lines = list(problems[:most])
    if len(problems) > most:
        lines.append(f"... and {len(problems) - most} more")
    return "".join(f"\n  {line}" for line in lines)


def first_few(names: list[str], most: int = 5) -> str:
    """Join names with commas, cutting a long list short."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
