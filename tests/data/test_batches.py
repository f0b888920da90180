"""Which rows make each batch, and what a network sees of their images."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sfp
from sfp.data import transforms
from sfp.data.batching import Loader, batch_chunks
from tests.helpers import small_spec, write_toy


def rows(pools, size, start, stop):
    return np.concatenate(list(batch_chunks(pools, size, 0, start, stop)))


@given(
    st.lists(st.integers(1, 1500), min_size=1, max_size=5), st.integers(2, 70), st.integers(0, 39)
)
def test_pools_share_batches_evenly_and_a_resume_draws_the_same_rows(sizes, size, start):
    pools = [2000 * number + np.arange(count) for number, count in enumerate(sizes)]
    whole = rows(pools, size, 0, 40)
    assert np.array_equal(rows(pools, size, start, 40), whole[start:])
    for batch in whole:
        assert np.ptp(np.bincount(batch // 2000, minlength=len(pools))) <= 1


def test_each_epoch_has_every_row_once_in_a_new_order():
    first, second = rows([np.arange(60)], 20, 0, 6).reshape(2, 60)
    assert sorted(first) == sorted(second) == list(range(60))
    assert first.tolist() != second.tolist()


def test_streaming_from_disk_trains_the_same_weights(toy, tmp_path, monkeypatch):
    resident = sfp.train_spec(small_spec(), toy, tmp_path / "a")
    monkeypatch.setattr("sfp.devices.hardware.RESIDENT_ON_CPU", 0)
    assert Loader(sfp.load_dataset(toy).images, torch.device("cpu"), 0).resident is None
    streamed = sfp.train_spec(small_spec(), toy, tmp_path / "b")
    assert streamed.provenance["result"] == resident.provenance["result"]


def test_evaluation_crops_the_centre():
    images = torch.arange(64, dtype=torch.uint8).view(1, 1, 8, 8)
    assert torch.equal(transforms.plain(images, 4, crop=0.5), images[..., 2:6, 2:6] / 255)


def test_crops_keep_most_of_the_image_and_half_are_flipped():
    torch.manual_seed(0)
    ramp = torch.linspace(0, 255, 32).byte().expand(400, 3, 32, 32)
    line = transforms.augmented(ramp, 32, jitter=False)[:, 0, 0]
    spans = line[:, -1] - line[:, 0]
    assert 0.7 < spans.abs().min() < 0.8
    assert (spans < 0).float().mean() == pytest.approx(0.5, abs=0.08)


def test_jitter_keeps_grey_grey_and_greys_a_tenth_of_the_rest():
    torch.manual_seed(0)
    grey = transforms.augmented(torch.full((500, 3, 4, 4), 100, dtype=torch.uint8), 4, jitter=True)
    assert grey.std(1).max() < 1e-5
    assert [255 * grey.min(), 255 * grey.max()] == pytest.approx([70, 130], abs=1)
    red = torch.tensor([150, 60, 60]).byte().view(1, 3, 1, 1).expand(500, 3, 4, 4)
    greyed = transforms.augmented(red, 4, jitter=True).std(1).amax((1, 2)) < 1e-5
    assert greyed.float().mean() == pytest.approx(0.1, abs=0.04)


def test_only_training_images_are_augmented(toy, tmp_path):
    data = write_toy(tmp_path / "augmented", augment="domainbed")
    run, plain = (sfp.train_spec(small_spec(), folder, tmp_path) for folder in (data, toy))
    assert run.provenance["result"] != plain.provenance["result"]
    model, held_out = sfp.load_model(run.folder), run.table("predictions")
    logits = model.network(
        model.prepare(torch.tensor(sfp.load_dataset(data).images[held_out["row"]]))
    )
    losses = torch.nn.functional.cross_entropy(
        logits, torch.tensor(held_out["label"]), reduction="none"
    )
    assert losses.tolist() == pytest.approx(held_out["loss"].tolist(), abs=1e-5)
