import re
import shlex

import pytest

import sfp
from tests.helpers import sfp_says
from tests.miniatures import picture, save


class Packer:
    """Runs `sfp pack` in an empty working folder."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, files, *options, manifest=None, source=None):
        """Save the files under raw/ and pack them. Return the dataset, and what was printed.

        `files` is a dict of contents, or a list of paths that each get a picture of their own.
        """
        if not isinstance(files, dict):
            files = {path: picture(number) for number, path in enumerate(files)}
        if manifest:
            files = files | {"m.csv": "\n".join(manifest)}
            source = "raw/m.csv"
        save(files, self.folder / "raw")
        said = sfp_says("pack", source or "raw", "out", "--size", 8, *options)
        return sfp.load_dataset("out"), said

    def refusal(self, files, *options, **keywords):
        """Return the message with which these are refused."""
        with pytest.raises(SystemExit, match="error") as caught:
            self(files, *options, **keywords)
        return str(caught.value)

    @staticmethod
    def advice(message, pattern):
        """Return the arguments that a message advises, as a shell would read them."""
        return shlex.split(re.search(pattern, message)[0])


@pytest.fixture
def pack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Packer(tmp_path)
