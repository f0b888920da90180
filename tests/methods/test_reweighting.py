"""The methods that reweigh samples, on values that can be checked by hand."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sfp
from sfp.methods.afr import sample_weights
from sfp.methods.base.cells import ID, OOD, cell_score
from sfp.methods.base.heads import look_effects
from sfp.methods.base.needs import labels_used
from sfp.methods.base.structure import Batch
from sfp.methods.linear_split import split_by_heads
from sfp.methods.xrm import train_twins
from tests.helpers import small_spec, toy_index, trainer_for, write_toy


def batch_of(trainer, count):
    rows = torch.arange(count)
    return Batch(rows, trainer.task.labels[rows], torch.zeros(count, dtype=torch.long))


@pytest.mark.parametrize("cancel", [1, 0.5, 0])
def test_the_update_is_that_of_the_samples_above_delta(toy, results, cancel):
    spec = small_spec("sfp_update")
    spec["structure"]["cancel"] = cancel
    trainer = trainer_for(spec, toy, results)
    batch = batch_of(trainer, 24)
    logits = torch.randn(24, 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    losses = F.cross_entropy(logits, batch.labels, reduction="none")
    weights = torch.where(losses > losses.mean(), 1.0, 1 - cancel)
    (wanted,) = torch.autograd.grad(losses @ weights / weights.sum(), logits)
    loss = trainer.structure.loss(trainer.objective, logits, batch, 0)
    torch.testing.assert_close(torch.autograd.grad(loss, logits)[0], wanted)


def test_one_ranking_removes_half_of_all_channels_and_empties_no_layer(toy, results):
    trainer = trainer_for(small_spec("sfp_update"), toy, results)
    trainer.structure.state["importance1"] += 1e6
    list(trainer.steps())
    assert [int(gate.mask.sum()) for gate in trainer.structure.gates] == [1, 7]


def test_the_effect_of_a_look_is_measured_within_classes():
    labels, looks = torch.tensor(
        [[0] * 100 + [1] * 100 + [2] * 9, ([0] * 50 + [1] * 50) * 2 + [2] * 9]
    )
    values = (100.0 * labels + 4 * (looks == 1))[:, None]
    effects = look_effects(values, labels, looks, 3)[:, 0]
    assert effects.tolist() == pytest.approx([-2 * 100 / 101, 2 * 100 / 101, 0], abs=1e-3)


def test_eighteen_images_do_not_outvote_the_rest():
    sides, labels = np.repeat([ID, OOD], [273, 18]), np.arange(291) % 6

    def score(inside, outside):
        correct = np.concatenate([np.arange(273) < inside, np.arange(18) < outside])
        return cell_score(correct, labels, sides)

    assert score(226, 6) > score(165, 14)  # accuracies of 79.7 and 61.5
    assert score(226, 14) > score(236, 6)
    assert cell_score(np.array([True, False]), labels[:2], sides[:2]) == 50


@pytest.mark.parametrize(
    ("bias", "noise", "found"), [(0.95, 0, True), (0.5, 0, False), (0.5, 0.08, False)]
)
def test_the_split_finds_a_shortcut_and_stays_with_erm_without_one(bias, noise, found):
    rng = np.random.RandomState(0)
    labels = rng.randint(2, size=1200)
    cue = np.where(rng.rand(1200) < bias, labels, 1 - labels)
    features = rng.randn(1200, 40)
    features[:, :6] += 1.6 * labels[:, None]
    features[:, 10:] += 2 * cue[:, None]
    labels = np.where(rng.rand(1200) < noise, 1 - labels, labels)
    features = torch.tensor((features - features.mean(0)) / features.std(0) / 40**0.5).float()
    is_ood = split_by_heads(features, labels, np.arange(1000), 2, 0)["side"] == OOD
    assert (is_ood == ((cue != labels) & found)).mean() > 0.99


def test_afr_weighs_by_doubt_over_the_class_count():
    weights = sample_weights(np.array([1, 0, 0]), np.array([0, 0, 1]), math.log(3))
    assert weights.tolist() == pytest.approx([0.1, 0.3, 0.6])


def test_lff_weighs_by_the_biased_networks_share_of_the_loss(toy, results):
    trainer = trainer_for(small_spec("lff"), toy, results)
    batch, structure = batch_of(trainer, 6), trainer.structure
    logits = torch.zeros(6, 3)
    structure.pair.companion_logits = torch.zeros(6, 3)
    structure.pair.companion_logits[0, 0] = math.log(
        2 / (math.sqrt(3) - 1)
    )  # half of the others' loss
    assert structure.weigh_samples(logits, batch, 0).tolist() == pytest.approx(
        [1 / 3] + [1 / 2] * 5
    )


def test_xrms_twins_flip_the_labels_that_the_shortcut_contradicts():
    torch.manual_seed(0)
    labels = torch.arange(400) % 2
    cue = torch.where(torch.arange(400) < 40, 1 - labels, labels)
    heads, flips = train_twins(20 * (2.0 * cue[:, None] - 1), labels, 2, 100)
    assert flips[-1] == 40 and (heads[0, -1, :, 1] > heads[0, -1, :, 0]).all()


def test_jtt_as_published(toy, results):
    spec = small_spec("jtt", train={"steps": None, "epochs": 2})
    spec["structure"] |= {"published": True, "upweight": 4}
    trainer = trainer_for(spec, toy, results)
    first = trainer.task.parents["errors"]
    wrong = first.outputs()["wrong"][:96]
    assert wrong.any() and first.spec.train.schedule == "constant"
    assert np.array_equal(np.bincount(trainer.structure.pools()[0]), np.where(wrong, 5, 1))
    assert len(list(trainer.steps())) == round(2 * (96 + 4 * wrong.sum()) / 24)


def test_dfr_as_published_and_adams_settings_keep_their_meaning(toy, results):
    def trained(**settings):
        spec = small_spec(train={"steps": 40}) | {"structure": {"name": "dfr", **settings}}
        return sfp.train_spec(spec, toy, results)

    refit = trained(published=True)
    dense = sfp.load_run(refit.folder.parent / refit.spec.parents["dense"].name).weights()
    changed = [key for key, value in refit.weights().items() if not torch.equal(dense[key], value)]
    assert sorted(changed) == ["body.head.layer.1.bias", "body.head.layer.1.weight"]
    assert (refit.weights()["body.head.layer.1.weight"] == 0).float().mean() > 0.2
    assert (
        refit.table("predictions").query("split == 'test'").eval("label == predicted").mean() > 0.6
    )
    assert trained(published=True, steps=5).folder == trained(steps=5).folder


def test_even_classes_read_no_group_label(tmp_path):
    index = toy_index().assign(label=[0] * 90 + [1, 2] * 39)
    data = write_toy(tmp_path / "d", index, drop=["attribute", "env"])
    trainer = trainer_for(
        small_spec("dense", "balanced", objective={"groups": "label"}), data, tmp_path
    )
    assert list(map(len, trainer._pools)) == [90, 3, 3]
    assert labels_used(trainer.task.spec, trainer.task.data) == "none"
