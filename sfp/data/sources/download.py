"""One file from the first of its addresses that gives a whole, genuine copy."""

import tarfile
import time
import zipfile
import zlib
from pathlib import Path

import requests
from tqdm import tqdm

from sfp.core.errors import UserError, listing
from sfp.core.files import digest, file_digest
from sfp.data.listing import TAR_SUFFIXES
from sfp.data.sources.catalog import Download

ATTEMPTS = 3
CUT = "the transfer was cut short; what arrived is kept for the next try"


def download(wanted: Download, folder: Path, pause: float = 2.0) -> Path:
    target = folder / wanted.filename
    if target.exists():  # only checked files ever get this name
        return target
    folder.mkdir(parents=True, exist_ok=True)
    problems: dict[str, str] = {}
    partials = {url: folder / f".{wanted.filename}.{digest(url)}.partial" for url in wanted.urls}
    attempt = furthest = 0
    while attempt < ATTEMPTS:
        time.sleep(pause * attempt)
        for url, partial in partials.items():
            print(f"downloading {url}", flush=True)
            problems[url] = _transfer(url, partial) or _fault(partial, wanted)
            if not problems[url]:
                partial.replace(target)
                for path in list(folder.glob(f".{wanted.filename}.*")):
                    path.unlink()
                return target
            if not problems[url].startswith((CUT, "no connection")):
                partial.unlink(missing_ok=True)
        kept = sum(partial.stat().st_size for partial in partials.values() if partial.exists())
        attempt, furthest = attempt + (kept <= furthest), kept  # one that got further is free
    reasons = listing([f"{url}: {problem}" for url, problem in problems.items()])
    raise UserError(f"could not download {wanted.filename}:{reasons}")


def _transfer(url: str, path: Path) -> str | None:
    """Go on from the bytes already here, if the server allows and its file is still the same."""
    headers, version = {"Accept-Encoding": "identity"}, path.with_suffix(".version")
    if have := path.stat().st_size if path.exists() else 0:
        headers["Range"] = f"bytes={have}-"
        headers |= {"If-Range": version.read_text()} if version.exists() else {}
    try:
        with requests.get(url, headers=headers, stream=True, timeout=60) as reply:
            if reply.status_code == 416:  # there is no more
                return None
            reply.raise_for_status()
            have *= reply.status_code == 206
            if tag := reply.headers.get("ETag") or reply.headers.get("Last-Modified"):
                version.write_text(tag)
            total = have + int(reply.headers.get("Content-Length", 0))
            bar = tqdm(total=total or None, initial=have, unit="B", unit_scale=True, mininterval=5)
            with bar, path.open("ab" if have else "wb") as file:
                for chunk in reply.iter_content(2**16):
                    bar.update(file.write(chunk))
    except requests.HTTPError as error:
        return f"HTTP {getattr(error.response, 'status_code', 'error')}"
    except requests.exceptions.ChunkedEncodingError:
        return CUT
    except requests.RequestException as error:
        return f"no connection ({type(error).__name__})"
    return None


def _fault(path: Path, wanted: Download) -> str:
    with path.open("rb") as file:
        start = file.read(512)
    if not start:
        return "the reply was empty"
    if start.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        return "the reply was a web page (a quota or an error), not the file"
    if wanted.md5:
        return "" if file_digest(path, "md5") == wanted.md5 else "wrong checksum"
    try:
        if wanted.filename.endswith(TAR_SUFFIXES):
            with tarfile.open(path) as tar:
                tar.getmembers()
        elif wanted.filename.endswith(".zip"):
            zipfile.ZipFile(path).close()
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error):
        return "the archive is incomplete"
    return ""
