"""One file, from the first of its addresses that gives a whole and genuine copy.

What has arrived is kept through any fault of the network or the server. It is deleted only when
it has been checked as a whole and is wrong.
"""

import itertools
import re
import tarfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

import requests
from tqdm import tqdm

from sfp.core.errors import UserError, listing
from sfp.core.files import digest, file_digest
from sfp.data.archives import BROKEN_TAR, is_tar, is_zip
from sfp.data.sources.catalog import Download

ATTEMPTS = 3  # that get no further. One that gets further is free
TIMEOUT_SECONDS = 60
CHUNK_BYTES = 2**16
CUT = "the transfer was cut short"


class Failed(Exception):
    """One attempt at one address failed. The message says why."""


def download(wanted: Download, folder: Path, pause: float = 2.0) -> Path:
    """Fetch a file into `folder`, unless it is there, and return its path.

    Args:
        wanted: The file, and its addresses.
        folder: It also keeps what has arrived of unfinished files, under hidden names.
        pause: The seconds to wait after the first failure. Later waits are longer.
    """
    target = folder / wanted.filename
    if target.exists():  # only checked files ever get this name
        return target
    folder.mkdir(parents=True, exist_ok=True)
    partials = {}
    for url in wanted.urls:
        partials[url] = folder / f".{wanted.filename}.{digest(url)}.partial"

    problems = {}
    failures = 0
    most_kept = 0
    while failures < ATTEMPTS:
        time.sleep(pause * failures)
        for url, partial in partials.items():
            print(f"downloading {url}", flush=True)
            try:
                whole = _attempt(url, partial, wanted)
            except Failed as problem:
                problems[url] = str(problem)
                continue
            whole.replace(target)
            leftovers = list(folder.glob(f".{wanted.filename}.*"))
            for leftover in leftovers:
                leftover.unlink()
            return target

        kept = sum(map(_size, partials.values()))
        if kept <= most_kept:
            failures += 1
        most_kept = max(most_kept, kept)

    reasons = [f"{url}: {problem}" for url, problem in problems.items()]
    if kept:
        reasons.append(f"the {kept / 1e6:,.1f} MB that arrived are kept for the next try")
    raise UserError(f"could not download {wanted.filename}:{listing(reasons)}")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _version_file(partial: Path) -> Path:
    """Return the file that says which version of the server's file a partial one is of."""
    return partial.with_suffix(".version")


def _attempt(url: str, partial: Path, wanted: Download) -> Path:
    """Try one address once. Return the file that has all arrived and is right, or raise Failed."""
    try:
        with _request(url, partial) as reply:
            has_no_more = reply.status_code == requests.codes.range_not_satisfiable
            if has_no_more and _size(partial):
                _check(partial, wanted, is_all_here=True)
                return partial
            if not reply.ok:
                raise Failed(f"HTTP {reply.status_code}")
            if reply.status_code == requests.codes.partial_content:
                _receive(reply, partial, wanted)
                return partial
            return _receive_anew(reply, partial, wanted)
    except requests.exceptions.ChunkedEncodingError:
        raise Failed(CUT) from None
    except requests.RequestException as error:
        raise Failed(f"no connection ({type(error).__name__})") from None


def _request(url: str, partial: Path) -> requests.Response:
    """Ask for the rest of the file, or for all of it if the server's has changed."""
    headers = {"Accept-Encoding": "identity"}
    arrived = _size(partial)
    if arrived:
        headers["Range"] = f"bytes={arrived}-"
        version_file = _version_file(partial)
        if version_file.exists():
            headers["If-Range"] = version_file.read_text()
    return requests.get(
        url,
        headers=headers,
        stream=True,
        timeout=TIMEOUT_SECONDS,
    )


def _receive_anew(reply: requests.Response, partial: Path, wanted: Download) -> Path:
    """Take a reply that starts from the beginning, and may be no more than an apology.

    It takes the place of an earlier part only if it gets further than that.
    """
    fresh = partial.with_suffix(".fresh") if _size(partial) else partial
    if fresh == partial:
        _remember_version(reply, partial)
    try:
        _receive(reply, fresh, wanted)
    except BaseException:
        if _size(fresh) > _size(partial):
            fresh.replace(partial)
            _remember_version(reply, partial)
        elif fresh != partial:
            fresh.unlink(missing_ok=True)
        raise
    return fresh


def _remember_version(reply: requests.Response, partial: Path) -> None:
    """Note which version a reply is of, so that only the same one is resumed."""
    version = reply.headers.get("ETag") or reply.headers.get("Last-Modified")
    version_file = _version_file(partial)
    if version:
        version_file.write_text(version)
    else:
        version_file.unlink(missing_ok=True)


def _receive(reply: requests.Response, path: Path, wanted: Download) -> None:
    """Write a reply's body at its place in `path`, and check the file."""
    start = _start_of(reply)
    if start > _size(path):
        raise Failed("the server sent another part than was asked for")
    chunks = _genuine_chunks(reply, is_from_the_start=start == 0)

    length = int(reply.headers.get("Content-Length", 0))
    total = start + length if length else None
    progress = tqdm(
        total=total,
        initial=start,
        unit="B",
        unit_scale=True,
        mininterval=5,
    )
    with progress, path.open("ab") as file:
        file.truncate(start)
        for chunk in chunks:
            file.write(chunk)
            progress.update(len(chunk))
    if _size(path) < _whole_size(reply):
        raise Failed(CUT)

    # Without either header, a lost connection looks just like the end of the file.
    end_is_known = bool(length) or "Transfer-Encoding" in reply.headers
    _check(path, wanted, is_all_here=end_is_known)


def _start_of(reply: requests.Response) -> int:
    """Return where in the file a reply's body begins."""
    if reply.status_code != requests.codes.partial_content:
        return 0
    told = reply.headers.get("Content-Range")
    asked = reply.request.headers.get("Range", "")
    start = re.search(r"\d+", str(told or asked))
    return int(start[0]) if start else 0


def _whole_size(reply: requests.Response) -> int:
    """Return the size of the file of which a reply is a part, or 0 if it does not say."""
    content_range = reply.headers.get("Content-Range", "")  # as in "bytes 200-999/1000"
    _, _, size = content_range.partition("/")
    return int(size) if size.isdigit() else 0


def _genuine_chunks(reply: requests.Response, is_from_the_start: bool) -> Iterator[bytes]:
    """Return a reply's body, once its first chunk shows that it is no error page."""
    chunks = reply.iter_content(CHUNK_BYTES)
    first = next(chunks, b"")
    if not first:
        raise Failed("the reply was empty")
    opening = first.lstrip().lower()
    is_markup = opening.startswith((b"<!doctype", b"<html", b"<?xml"))
    if is_markup and is_from_the_start:
        raise Failed("the reply was a web page (a quota or an error), not the file")
    return itertools.chain([first], chunks)


def _check(path: Path, wanted: Download, is_all_here: bool) -> None:
    """Raise Failed if a file is not the one that is wanted. Delete it if no more is to come."""
    if wanted.md5:
        is_right = file_digest(path, "md5") == wanted.md5
        problem = "wrong checksum"
    else:
        is_right = _opens(path, wanted.filename)
        problem = "the archive is incomplete"
    if is_right:
        return
    if not is_all_here:
        raise Failed(f"{problem}; perhaps {CUT}")
    path.unlink()
    raise Failed(problem)


def _opens(path: Path, filename: str) -> bool:
    """Return whether a file, if it is meant to be an archive, can be listed."""
    try:
        if is_tar(filename):
            with tarfile.open(path) as tar:
                tar.getmembers()
        elif is_zip(filename):
            zipfile.ZipFile(path).close()
    except (*BROKEN_TAR, zipfile.BadZipFile):
        return False
    return True
