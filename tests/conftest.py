import re

import pytest
import torch
from hypothesis import settings

from tests.helpers import tiny_backbones, write_toy
from tests.projects import Project

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_collection_modifyitems(items):
    """The long files start first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: not re.search("workflow/|test_docs|tutorial", item.nodeid))
    items.sort(key=lambda item: "test_slurm.py" not in item.nodeid)


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return write_toy(tmp_path_factory.mktemp("data") / "toy")


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """Shared, so that tests reuse each other's finished runs."""
    return tmp_path_factory.mktemp("results")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")


@pytest.fixture(scope="session")
def backbones(tmp_path_factory):
    return tiny_backbones(tmp_path_factory.mktemp("backbones"))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("cache")
        patch.setattr("sfp.audit.features.user_cache_path", lambda name: folder)
        yield


@pytest.fixture(autouse=True)
def one_thread():
    """Undo any command that an earlier test ran in this process: threads change the rounding."""
    torch.set_num_threads(1)
