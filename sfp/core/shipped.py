"""The files that ship beside the code."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# A wheel carries them inside the package; in a clone they are at the top.
ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def workflow() -> str:
    """The rules, for a Snakefile to include."""
    return str(ROOT / "workflow" / "rules" / "all.smk")
