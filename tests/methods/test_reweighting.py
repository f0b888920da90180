"""The methods that reweigh samples, on values that can be checked by hand."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sfp
from sfp.methods.afr import sample_weights
from sfp.methods.base.heads import Folds, look_effects
from sfp.methods.base.needs import labels_used
from sfp.methods.base.structure import Batch
from sfp.methods.linear_split import split_by_heads
from sfp.methods.wla import weak_head
from sfp.methods.xrm import train_twins
from sfp.specs.scoring import ID, OOD, Counts, cell_mean
from tests.helpers import small_spec, toy_images, toy_index, trainer_for, write_toy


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


def cell_score(correct, labels, sides):
    return cell_mean(Counts(correct, np.ones(len(correct)), labels, sides))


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
    folds = Folds(torch.tensor(features).float(), labels, np.arange(1000), 2, 0)
    is_ood, weak = split_by_heads(folds)["side"] == OOD, weak_head(folds)
    assert (is_ood == ((cue != labels) & found)).mean() > 0.99
    assert (not found or weak["evidence"] > 0.8) and (not noise or weak["evidence"] < 0.25)
    assert not found or (weak["logits"].argmax(1) == cue).mean() > 0.99


def test_wla_adds_the_weak_logits_and_the_prior_in_training_alone(toy, results, monkeypatch):
    weak = {"logits": np.tile(np.log([4.0, 1, 1]), (168, 1)), "evidence": np.array([0.5])}
    monkeypatch.setattr(sfp.Run, "outputs", lambda run: weak)
    trainer = trainer_for(small_spec("wla", structure={"strength": 1}), toy, results)
    loss = trainer.structure.loss(trainer.objective, torch.zeros(1, 3), batch_of(trainer, 1), 0)
    assert float(loss) == pytest.approx(-math.log(2 / (2 + 1 + 1)))
    weak["evidence"] *= 0
    run = sfp.train_spec(small_spec("wla", seed=7), toy, results)
    torch.testing.assert_close(
        run.weights(), sfp.train_spec(small_spec(seed=7), toy, results).weights()
    )
    assert "fell back" in trainer.structure.caveat(run)


def test_afr_weighs_by_doubt_over_the_class_count():
    weights = sample_weights(np.array([1, 0, 0]), np.array([0, 0, 1]), math.log(3))
    assert weights.tolist() == pytest.approx([0.1, 0.3, 0.6])


def test_lff_weighs_by_the_biased_networks_share_of_the_loss(toy, results):
    trainer = trainer_for(small_spec("lff"), toy, results)
    batch, structure = batch_of(trainer, 6), trainer.structure
    logits = torch.zeros(6, 3)
    structure.companion_logits = torch.zeros(6, 3)
    structure.companion_logits[0, 0] = math.log(2 / (math.sqrt(3) - 1))  # half of the others' loss
    assert structure.weigh_samples(logits, batch, 0).tolist() == pytest.approx(
        [1 / 3] + [1 / 2] * 5
    )


def test_xrms_twins_flip_the_labels_that_the_shortcut_contradicts():
    torch.manual_seed(0)
    labels = torch.arange(400) % 2
    cue = torch.where(torch.arange(400) < 40, 1 - labels, labels)
    heads, flips = train_twins(20 * (2.0 * cue[:, None] - 1), labels, 2, 100)
    assert flips[-1] == 40 and (heads[0, -1, :, 1] > heads[0, -1, :, 0]).all()


def test_jtt_repeats_the_first_stages_errors_and_lengthens_the_epoch(toy, results):
    spec = small_spec("jtt", train={"steps": None, "epochs": 2})
    spec["structure"] |= {"upweight": 4}
    trainer = trainer_for(spec, toy, results)
    first = trainer.task.parents["errors"]
    wrong = first.outputs()["wrong"][:96]
    assert wrong.any() and first.spec.train.schedule == "constant"
    assert np.array_equal(np.bincount(trainer.structure.pools()[0]), np.where(wrong, 5, 1))
    assert len(list(trainer.steps())) == round(2 * (96 + 4 * wrong.sum()) / 24)


def test_dfr_changes_the_last_layer_alone_to_a_sparse_one(toy, results):
    refit = sfp.train_spec(small_spec("dfr", train={"steps": 40}), toy, results)
    dense = refit.parent("dense").weights()
    changed = [key for key, value in refit.weights().items() if not torch.equal(dense[key], value)]
    assert sorted(changed) == ["body.head.layer.1.bias", "body.head.layer.1.weight"]
    assert (refit.weights()["body.head.layer.1.weight"] == 0).float().mean() > 0.2
    tested = refit.table("predictions").query("split == 'test'")
    assert (tested["label"] == tested["predicted"]).mean() > 0.6


def test_even_classes_read_no_group_label(tmp_path):
    index = toy_index().assign(label=[0] * 90 + [1, 2] * 39)
    data = write_toy(tmp_path / "d", index, drop=["attribute", "env"])
    trainer = trainer_for(
        small_spec("dense", "balanced", objective={"groups": "label"}), data, tmp_path
    )
    assert list(map(len, trainer.pools)) == [90, 3, 3]
    assert labels_used(trainer.task.spec, trainer.task.data, tmp_path) == "none"


def test_lff_stores_a_first_loss_whole_and_its_companion_has_its_codes_gradient(toy, results):
    trainer = trainer_for(small_spec("lff", train={"backbone_lr": 0.003}), toy, results)
    batch, structure = batch_of(trainer, 6), trainer.structure
    logits = structure.companion_logits = torch.zeros(6, 3, requires_grad=True)
    structure.weigh_samples(logits.detach(), batch, 0)
    assert structure.state["main"][:6].tolist() == pytest.approx([math.log(3)] * 6)
    (plain,) = torch.autograd.grad(F.cross_entropy(logits, batch.labels), logits)
    (found,) = torch.autograd.grad(structure.penalty(logits, batch, 0), logits)
    torch.testing.assert_close(found, 0.7 * plain / 3**0.7)
    slow = trainer.optimizer.param_groups[1]
    assert slow["lr"] == 0.003 and {structure.companion.body.conv1.weight} <= set(slow["params"])


def test_xrms_loss_is_summed_over_classes():
    """From zero heads, a class's mean gradient on its own logit is -1/2, shared by the twins."""
    torch.manual_seed(0)
    labels = torch.arange(400) % 2
    heads, _ = train_twins(F.one_hot(labels).float(), labels, 2, 1)
    assert heads[0, -1, :, 0].sum() == pytest.approx(1e-3 / 2)


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """A third of the images show another class, so no head is perfect."""
    index = toy_index(held_out=90)
    shown = (index["label"] + (np.random.RandomState(1).rand(len(index)) < 0.33)) % 3
    folder = tmp_path_factory.mktemp("data") / "noisy"
    return write_toy(folder, index, toy_images(index.assign(label=shown)))


def test_afr_caps_its_gradient_and_keeps_its_best_iterate(noisy, results):
    def trained(selection, **settings):
        spec = small_spec("afr", structure=settings, selection=selection, train={"steps": 60})
        return sfp.train_spec(spec, noisy, results)

    one = trained("last", steps=1, lr=50)
    first = one.parent("first").weights()
    keys = ["body.head.layer.1.weight", "body.head.layer.1.bias"]
    moved = torch.cat([(one.weights()[key] - first[key]).flatten() for key in keys])
    assert moved.norm() <= 50.001
    scores = [trained("last", steps=n, lr=1).provenance["score"] for n in (5, 10, 15, 20)]
    assert len(set(scores)) > 1
    assert trained("val_accuracy", lr=1).provenance["score"] == max(scores)


def test_dfr_is_scored_by_the_experiments_rule(noisy, results):
    def score(rule):
        barely_trained = {"train": {"steps": 1, "lr": 1e-4}, "model": {"widths": [3]}}
        spec = small_spec("dfr", selection=rule, **barely_trained)
        return sfp.train_spec(spec, noisy, results).provenance["score"]

    assert score("val_worst_group") < score("val_group_mean")
    assert score("val_group_mean") > 20


@pytest.mark.parametrize("same_label", [0, 1])
def test_lisa_mixes_within_a_label_or_within_a_domain(toy, results, same_label):
    trainer = trainer_for(small_spec("lisa", structure={"same_label": same_label}), toy, results)
    batch = batch_of(trainer, 60)
    domains = F.one_hot(trainer.structure.domains[:60]).float()
    inputs, mixed = trainer.structure.change_batch(domains, batch, 0)
    is_pure = [(each.amax(1) == 1).tolist() for each in (inputs, mixed.labels)]
    assert is_pure == [[not same_label] * 60, [bool(same_label)] * 60]
    torch.testing.assert_close(mixed.labels.sum(1), torch.ones(60))
