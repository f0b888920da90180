"""Asking other programs, such as squeue and nvidia-smi, which may be absent or may hang."""

import subprocess

PATIENCE_SECONDS = 120


def ask(*command: str) -> str | None:
    """Return what a command prints, or None if it is absent, fails or does not answer."""
    try:
        answer = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=PATIENCE_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return answer.stdout.strip()
