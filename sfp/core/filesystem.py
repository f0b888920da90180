"""What shared file systems get wrong: purged scratch, missing locks and read-only homes."""

import atexit
import errno
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from sfp.core.errors import UserError

# NFS without a lock daemon gives the first, and Lustre mounted without `flock` the second.
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def check_results_folder(results: Path) -> None:
    """Refuse a results folder that leads nowhere or cannot be locked. Nothing is written."""
    check_links(results)
    check_flock(results)


def check_links(results: Path) -> None:
    """Refuse if `results`, or a folder directly in it, is a link to something that is gone."""
    for path in [results, *results.glob("*")]:
        if path.is_symlink() and not path.exists():
            target = os.path.realpath(path)
            raise UserError(
                f"{path} is a link to {target}, which is not there. If that file system is not "
                "mounted, mount it. If it was purged, make that folder again or delete the link."
            )


def check_flock(folder: Path) -> None:
    """Refuse a folder whose file system has no `flock`, which keeps two jobs out of one run."""
    import fcntl  # Windows lacks it, and the commands that read a model run there too

    folder = folder.resolve()
    try:
        with tempfile.TemporaryFile(dir=_nearest_existing(folder)) as probe:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # A folder that is full or read-only can still be read, and a write says so itself.
        if error.errno in NO_LOCKS:
            raise UserError(
                f"the file system of {folder} has no locks (flock: {error.strerror}), so two jobs "
                "could write one run. Make that folder a link to another file system, or ask for "
                "this one to be mounted with flock."
            ) from None


@cache
def read_only_cache() -> Path | None:
    """Return the user's folder of caches if it cannot be written, as it was when first asked."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return None if is_writable(folder) else folder


def is_writable(folder: Path) -> bool:
    """Return whether files can be made in a folder, or the folder itself if it is absent."""
    nearest = _nearest_existing(folder)
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def _nearest_existing(path: Path) -> Path:
    """Return the path itself if it exists, or else the nearest of its parents that does."""
    path = path.absolute()
    while not os.path.exists(path):
        path = path.parent
    return path


def use_writable_cache() -> None:
    """Where the home is read-only, give this process and its children a temporary cache."""
    usual = read_only_cache()
    if usual is None:
        return
    if os.path.isdir(usual / "huggingface"):  # the models in it can still be read
        os.environ.setdefault("HF_HOME", str(usual / "huggingface"))
    temporary = tempfile.mkdtemp(prefix="sfp-cache-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    os.environ["XDG_CACHE_HOME"] = temporary
    os.environ.setdefault("MPLCONFIGDIR", temporary)
