"""Room on disk for images whose source cannot be read out of order, such as a compressed tar."""

import io
import os
import shutil
import tempfile
from functools import cache
from typing import IO, NamedTuple

from sfp.core.errors import UserError


class Span(NamedTuple):
    """A stretch of bytes in a file."""

    path: str
    start: int
    size: int

    def read(self, limit: int = -1) -> bytes:
        """Return the bytes, or only the first `limit` of them."""
        with open(self.path, "rb") as file:
            file.seek(self.start)
            length = self.size if limit < 0 else min(limit, self.size)
            return file.read(length)


def spool(content: bytes | IO[bytes]) -> Span:
    """Copy `content` to a temporary file that lasts as long as the process, and say where it is."""
    stream = io.BytesIO(content) if isinstance(content, bytes) else content
    file = _temporary_file(os.getpid())
    start = file.tell()
    try:
        shutil.copyfileobj(stream, file)
        file.flush()
    except OSError as error:
        if error.errno is None:  # a fault of the stream, such as a wrong checksum
            raise
        raise UserError(
            f"could not keep the source's images in {tempfile.gettempdir()} while they are read "
            f"({error.strerror}). Set TMPDIR to a folder with room for them."
        ) from None
    size = file.tell() - start
    return Span(file.name, start, size)


@cache
def _temporary_file(_process: int) -> IO[bytes]:
    """Return this process's own file, since forked workers must not share a file position."""
    return tempfile.NamedTemporaryFile(prefix="sfp-images-")
