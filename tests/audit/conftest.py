import pytest

from tests.audit.planted import write_cameras


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_cameras(tmp_path_factory.mktemp("cameras"))


@pytest.fixture(scope="session")
def offline(backbones):
    """The flags that give a command a tiny backbone."""
    return ["--backbone", "tiny_vit", "--data-dir", backbones, "--workers", 1]
