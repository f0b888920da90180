"""Against real files, where SFP_TEST_DATA has them."""

import numpy as np
import pytest

import sfp
from sfp.data.builders.built import group_counts
from sfp.data.builders.celeba import celeba_index
from sfp.data.builders.coco import choose_instances
from sfp.data.builders.waterbirds import waterbirds_index
from sfp.data.listing import File, Listing
from tests.data.test_builders import built
from tests.helpers import shared, small_spec

pytestmark = pytest.mark.slow


def test_celeba_lists_give_the_published_counts():
    for unwanted in ("partition.txt", "partition.csv"):
        files = Listing([shared("celeba/metadata.zip")])
        files.files = [file for file in files.files if not file.name.endswith(unwanted)]
        assert group_counts(celeba_index(files)) == [
            [71629, 66874, 22880, 1387],
            [8535, 8276, 2874, 182],
            [9767, 7535, 2480, 180],
        ]


def test_waterbirds_metadata_give_the_published_counts():
    index = waterbirds_index(File(shared("waterbirds"), "metadata.csv"))
    assert group_counts(index) == [
        [3498, 184, 56, 1057],
        [467, 466, 133, 133],
        [2255, 2255, 642, 642],
    ]


def test_coco_sample_covers_every_class_with_no_image_twice():
    instances, _ = choose_instances(Listing([shared("coco/coco_sample.zip")]), 1000)
    assert {instance.label for instance in instances} == set(range(10))
    assert len({instance.file for instance in instances}) == len(instances)


def test_mnist_keeps_its_official_test_split(tmp_path):
    data = built(shared("mnist").parent, tmp_path, builder="colored_mnist", half_size=True)
    assert not data.meta.caveats
    assert data.rows("test").tolist() == list(range(60_000, 70_000))


def test_pacs_has_the_published_counts_and_trains(tmp_path):
    data = built(shared("pacs").parent, tmp_path, builder="pacs", size=8)
    assert np.bincount(data.index["env"]).tolist() == [2048, 2344, 1670, 3929]
    assert not data.meta.caveats
    run = sfp.train_spec(small_spec("dense", "irm", holdout="sketch"), data.folder, tmp_path)
    assert (run.table("predictions")["split"] == "test").sum() == 3929
