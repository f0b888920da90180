"""One file from the first mirror that gives a whole, genuine copy."""

import tarfile
import time
import zipfile
import zlib
from pathlib import Path

import pooch
import requests

from sfp.core.errors import UserError, listing
from sfp.core.files import file_digest
from sfp.data.listing import TAR_SUFFIXES
from sfp.data.sources.catalog import Download

ATTEMPTS = 3


def download(wanted: Download, folder: Path, pause: float = 2.0) -> Path:
    target = folder / wanted.filename
    if target.exists():  # only checked files ever get this name
        return target
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f".{wanted.filename}.partial"
    problems: dict[str, str] = {}
    try:
        for attempt in range(ATTEMPTS):
            time.sleep(pause * attempt)
            for url in wanted.urls:
                print(f"downloading {url}", flush=True)
                problem = _transfer(url, partial) or _fault(partial, wanted)
                if not problem:
                    return partial.replace(target)
                problems[url] = problem
    finally:
        partial.unlink(missing_ok=True)
    reasons = listing([f"{url}: {problem}" for url, problem in problems.items()])
    raise UserError(f"could not download {wanted.filename}:{reasons}")


def _transfer(url: str, path: Path) -> str | None:
    try:
        pooch.HTTPDownloader(progressbar=True, timeout=60)(url, str(path), None)
    except requests.HTTPError as error:
        return f"HTTP {getattr(error.response, 'status_code', 'error')}"
    except requests.exceptions.ChunkedEncodingError:
        return "the transfer was cut short"
    except requests.RequestException as error:
        return f"no connection ({type(error).__name__})"
    return None


def _fault(path: Path, wanted: Download) -> str | None:
    with path.open("rb") as file:
        start = file.read(512)
    if not start:
        return "the reply was empty"
    if start.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        return "the reply was a web page (a quota or an error), not the file"
    if wanted.md5:
        return None if file_digest(path, "md5") == wanted.md5 else "wrong checksum"
    try:
        if wanted.filename.endswith(TAR_SUFFIXES):
            with tarfile.open(path) as tar:
                tar.getmembers()
        elif wanted.filename.endswith(".zip"):
            zipfile.ZipFile(path).close()
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error):
        return "the archive is incomplete"
    return None
