"""Other programs, such as squeue and nvidia-smi."""

import subprocess


def ask(*command: str) -> str | None:
    """What it prints; None if it is absent, fails or does not answer."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()
