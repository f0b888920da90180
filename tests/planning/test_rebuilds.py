"""A dataset that is set aside for a rebuild is never lost."""

import pytest

from sfp.planning import rebuilds


def write_dataset(folder, content):
    folder.mkdir()
    (folder / "meta.json").write_text(content)


@pytest.fixture
def dataset(tmp_path):
    """A dataset that the rule "old" made, and that is set aside for the rule "new"."""
    folder = tmp_path / "pets-1"
    rebuilds.set_aside(folder, "old")
    write_dataset(folder, "old images")
    rebuilds.set_aside(folder, "new")
    return folder


def test_a_finished_rebuild_replaces_it(dataset):
    write_dataset(dataset, "new images")
    assert rebuilds.settle(dataset.parent) == []
    assert (dataset / "meta.json").read_text() == "new images"
    assert not rebuilds.made_by_another_rule(dataset, "new")
    assert not rebuilds.any_set_aside(dataset.parent)


def test_after_an_unfinished_rebuild_it_is_back_and_still_stale(dataset):
    dataset.mkdir()
    assert rebuilds.settle(dataset.parent) == [dataset]
    assert (dataset / "meta.json").read_text() == "old images"
    assert rebuilds.made_by_another_rule(dataset, "new")


def test_it_stays_aside_while_its_rebuild_is_in_a_queue(dataset):
    assert rebuilds.settle(dataset.parent, in_progress=[dataset]) == []
    assert not dataset.exists()
    assert rebuilds.settle(dataset.parent) == [dataset]
