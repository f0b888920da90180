"""The first author's method, and the ranking by the shortcut, on values worked by hand."""

import math

import pytest
import torch

import sfp
from sfp.methods.base.heads import one_hot
from sfp.methods.base.pruning import shortcut_scores
from sfp.methods.base.structure import Batch
from sfp.models.gate import AuthorsGate
from sfp.models.network import Network
from sfp.specs.model import ModelSpec
from sfp.specs.train import TrainSpec
from tests.helpers import sfp_says, small_spec, trainer_for


def test_each_sample_keeps_its_own_most_salient_channels_scaled_by_their_saliency():
    gate = AuthorsGate(3)
    gate.load_state_dict({"squeeze.weight": torch.eye(3), "excite.weight": torch.eye(3)}, False)
    two, three = math.log(2), math.log(3)  # saliencies of 2/3 and 3/4
    found = gate(torch.tensor([[three, two, 0.1], [0.1, three, two]])[..., None, None])
    wanted = [[three * 3 / 4, two * 2 / 3, 0], [0, three * 3 / 4, two * 2 / 3]]
    torch.testing.assert_close(found.flatten(1), torch.tensor(wanted))
    assert gate.saliency[0, 2] > 0.5, "the penalty reads saliencies before masking"


def test_vgg11_has_their_layers():
    network = Network(ModelSpec(name="vgg11"), 3, 32, 10)
    network(torch.rand(2, 3, 32, 32))
    sides = [(len(gate.mask), gate.output.shape[-1]) for gate in network.gates]
    assert sides == [
        (64, 32),
        (128, 16),
        (256, 8),
        (256, 8),
        (512, 4),
        (512, 4),
        (512, 2),
        (512, 2),
    ]
    assert [(gate.squeeze.out_features, gate.kept) for gate in network.gates[:2]] == [
        (64, 44),
        (64, 89),
    ]
    assert network.weighted_layers()[-1].weight.std().item() == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize(
    ("name", "wanted"), [("mod", 5 * (0.35 + 0.5)), ("sfp_authors", 5 * (1.0 + 2) / 6)]
)
def test_the_penalty_is_a_mean_over_the_whole_batch(toy, results, name, wanted):
    """The 0.8 quantile of six losses is the fifth, so strictly below it are four."""
    structure = trainer_for(small_spec(name, structure={"eta": 5}), toy, results).structure
    structure.gates[0].saliency = torch.arange(1, 7)[:, None].expand(6, 8) / 10
    structure.gates[1].saliency = torch.full((6, 8), 0.5)
    logits, zeros = torch.arange(6.0)[:, None] * torch.tensor([0.0, 1, 1]), torch.zeros(6).long()
    assert float(structure.penalty(logits, Batch(zeros, zeros, zeros), 0)) == pytest.approx(wanted)


def test_their_l2_is_inside_the_clip_and_their_rate_falls_at_milestones(toy, results):
    train = {"l2": 1e6, "clip": 1, "lr": 0.1, "weight_decay": 0, "schedule": "constant"}
    trainer = trainer_for(small_spec(train=train), toy, results)
    before = torch.cat([p.detach().flatten() for p in trainer.parameters])
    next(trainer.steps())
    after = torch.cat([p.detach().flatten() for p in trainer.parameters])
    torch.testing.assert_close(before - after, 0.1 * before / before.norm())
    theirs = TrainSpec(steps=360, schedule="step", milestones=(0.3333, 0.5), step_factor=0.25)
    assert [theirs.rate_factor(n, 360) for n in (119, 120, 179, 180)] == [1, 0.25, 0.25, 0.0625]


@pytest.mark.slow
def test_their_method_exports_and_says_that_nothing_was_cut(toy, results, tmp_path):
    spec = small_spec("sfp_authors", "irm") | {"model": {"name": "vgg11", "widths": [8, 8, 8]}}
    said = sfp_says("export", sfp.train_spec(spec, toy, results).folder, "--out", tmp_path / "out")
    assert said.startswith("Nothing was cut")


def test_the_score_tells_a_channel_of_the_look_from_one_of_the_class():
    labels, looks = torch.tensor([[0] * 1000 + [1] * 1000, [0] * 900 + [1] * 1000 + [0] * 100])
    columns = torch.cat([one_hot(labels, 2), one_hot(looks, 2)], 1)
    responses = 7 + torch.stack([looks, labels, looks + labels, 2 * looks + labels], 1).float()
    scores = shortcut_scores(columns.T @ columns, columns.T @ responses, responses.square().sum(0))
    assert scores.tolist() == pytest.approx([1, -1, 0, (4 - 1) / (4 + 1)], abs=0.01)


def test_a_cut_changes_nothing_but_the_last_mask(toy, results):
    run = sfp.train_spec(small_spec("cut"), toy, results)
    dense = run.parent("dense").weights()
    changed = {
        key: value for key, value in run.weights().items() if not torch.equal(dense[key], value)
    }
    assert {key: value.sum() for key, value in changed.items()} == {"body.head.gate.mask": 4}


@pytest.mark.parametrize("name", ["sfp_cut", "mod_cut"])
@pytest.mark.parametrize(("gate", "kept"), [("scaling", 7), ("authors", 10)])
def test_three_tenths_are_cut_on_our_gate_and_none_on_theirs(toy, results, name, gate, kept):
    trainer = trainer_for(small_spec(name, model={"widths": [10, 10], "gate": gate}), toy, results)
    list(trainer.steps())
    assert [int(gate.mask.sum()) for gate in trainer.structure.gates] == [kept, kept]


def test_on_their_gate_sfp_is_their_method(toy, results):
    settings = {"model": {"gate": "authors"}, "structure": {"eta": 0.5}}
    ours = sfp.train_spec(small_spec("sfp_cut", **settings), toy, results)
    theirs = sfp.train_spec(small_spec("sfp_authors", **settings), toy, results)
    torch.testing.assert_close(ours.weights(), theirs.weights(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("floor_pooling", "sides"), [(True, [28, 14, 7, 3, 1, 1]), (False, [28, 14, 7, 4, 2, 1])]
)
def test_their_pooling_drops_an_odd_row_but_never_the_last_pixel(floor_pooling, sides):
    spec = ModelSpec(name="vgg11", widths=[4] * 10, floor_pooling=floor_pooling)
    network = Network(spec, 3, 28, 10)
    network(torch.rand(2, 3, 28, 28))
    after_each_pooling = [network.gates[number] for number in (0, 1, 2, 4, 6, 8)]
    assert [gate.output.shape[-1] for gate in after_each_pooling] == sides
