"""The structures that prune or work in stages, on values that can be checked by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sfp
from sfp.core.files import read_json, write_json
from sfp.methods.probe import otsu
from sfp.methods.sparse_irm import projection_shift
from sfp.models.masks import plain_weights
from sfp.specs.scoring import OOD, SUSPECT
from tests.helpers import small_spec, toy_images, toy_index, trainer_for, write_toy


def gate_with(response):
    gate = sfp.Gate(len(response[0])).requires_grad_(False)
    gate(torch.tensor(response))  # a new gate is the identity
    return gate


def test_eq_31_by_hand():
    """Only the first sample is ID. Its error is the norm of (-1/4, 1/4)."""
    logits, labels = torch.tensor([[math.log(3), 0], [0, 5.0]]), torch.tensor([0, 0])
    gates = [gate_with([[1.0, 3.0], [9.0, 9.0]])] * 2
    eta = 2 * math.sqrt(2) / 4
    assert sfp.sfp_penalty(gates, logits, labels, norm="l1") == pytest.approx(eta * 2 * 2)
    assert sfp.sfp_penalty(gates, logits, labels, norm="l2") == pytest.approx(
        eta * 2 * math.sqrt(5)
    )
    assert sfp.sfp_penalty(
        gates, logits, labels, norm="l1", error="constant", delta=9.0
    ) == pytest.approx(2 * 5.5)
    assert sfp.sfp_penalty(gates, logits, labels, delta=0.01) == 0


def test_contrast_by_hand():
    """Class 0 has a gap of 3 and class 1 of 1. Class 2 has no OOD sample, so it does not count."""
    responses = [[3.0], [5.0], [1.0], [2.0], [1.0], [6.0]]
    labels = torch.tensor([0, 0, 0, 1, 1, 2])
    is_id = torch.tensor([True, True, False, True, False, True])
    wanted = (9 + 1) / 2 / (np.var(responses) + 1e-4)
    assert sfp.contrast_penalty([gate_with(responses)], labels, is_id) == pytest.approx(wanted)
    assert sfp.contrast_penalty([gate_with(responses)], labels, is_id | True) == 0


def test_otsu():
    assert otsu(np.array([9, 1, 2, 8, 1.5])) == 2
    assert otsu(np.array([])) == otsu(np.array([1.0])) == otsu(np.ones(5)) == np.inf


@given(st.lists(st.floats(-0.5, 1.5, width=32), min_size=2, max_size=40), st.floats(0.05, 0.99))
def test_projection_meets_the_budget_and_shifts_no_more_than_it_must(values, budget):
    probabilities = torch.tensor(values)
    shift = projection_shift(probabilities, budget)
    assert (probabilities - shift).clamp(0, 1).mean() <= budget + 1e-6
    assert shift == 0 or (probabilities - shift + 1e-3).clamp(0, 1).mean() > budget


@pytest.mark.parametrize(
    ("structure", "objective", "off"),
    [
        ("sfp", "erm", {"structure": {"eta": 0}}),
        ("sfp_c", "erm", {"structure": {"weight": 0}}),
        ("dense", "irm", {"objective": {"weight": 0}}),
        ("dense", "vrex", {"objective": {"weight": 0}}),
        ("coral", "erm", {"structure": {"weight": 0}}),
        ("sfp_cut", "erm", {"structure": {"eta": 0}}),
        ("dense", "dro", {"objective": {"step_size": 0}}),
    ],
)
def test_every_penalty_changes_the_gradient(toy, results, structure, objective, off):
    def gradient(changes):
        trainer = trainer_for(small_spec(structure, objective, **changes), toy, results)
        next(trainer.steps())
        return trainer.parameters[0].grad

    assert torch.equal(gradient({}), gradient({}))
    assert not torch.equal(gradient({}), gradient(off))


@pytest.mark.parametrize(
    "setting",
    [
        {"delta": "median"},
        {"norm": "l2"},
        {"target": "features"},
        {"error": "batch"},
        {"error": "constant"},
        {"rank": "response"},
        {"rank": "taylor"},
        {"prune_end": 0.9},
    ],
    ids=str,
)
def test_each_open_setting_of_sfp_matters(toy, results, setting):
    base = {
        "delta": "mean",
        "norm": "l1",
        "target": "saliency",
        "error": "sample",
        "rank": "saliency",
    }
    usual = sfp.train_spec(small_spec("sfp", structure=base), toy, results)
    changed = sfp.train_spec(small_spec("sfp", structure=base | setting), toy, results)
    assert usual.provenance["result"] != changed.provenance["result"]


@pytest.mark.parametrize(
    ("structure", "quantity"),
    [("sfp", "channels"), ("sfp_update", "channels"), ("sfp_c", "channels"), ("sparse", "weights")],
)
def test_the_selected_model_is_pruned_as_far_as_reported(toy, results, structure, quantity):
    run = sfp.train_spec(small_spec(structure, selection="val_accuracy"), toy, results)
    trace = run.table("trace").set_index(["step", "quantity"])["value"].sort_index()
    reported = trace[run.provenance["selected_step"], f"{quantity}_removed"].item()
    assert reported == pytest.approx(50, abs=0.2)

    if quantity == "channels":
        tensors = [value for key, value in run.weights().items() if key.endswith("mask")]
    else:
        network = sfp.load_model(run.folder).network
        tensors = [layer.weight for layer in network.weighted_layers()]
    values = torch.cat([tensor.flatten() for tensor in tensors])
    assert (values == 0).float().mean() == pytest.approx(0.5, abs=0.002)


def test_mrm_rewinds_to_the_initial_weights_under_the_learned_mask(toy, results):
    spec = small_spec("mrm")
    start = plain_weights(trainer_for(small_spec(), toy, results).model)["body.conv1.weight"]
    rewound = plain_weights(trainer_for(spec, toy, results).model)["body.conv1.weight"]
    search = sfp.RunSpec(**spec).parents["masks"]
    kept = sfp.train_spec(search, toy, results).weights()["body.conv1.weight"] != 0
    assert 0 < kept.float().mean() < 1
    assert torch.equal(rewound, start * kept)
    assert torch.equal(sfp.train_spec(spec, toy, results).weights()["body.conv1.weight"] != 0, kept)
    assert search.parents["dense"].name == sfp.RunSpec(**small_spec()).name


def test_mrms_alpha_removes_more_weights(toy, results):
    def kept(alpha):
        spec = small_spec("mrm")
        spec["structure"]["alpha"] = alpha
        return (sfp.train_spec(spec, toy, results).weights()["body.conv1.weight"] != 0).sum()

    assert kept(0.1) < kept(0)


def test_a_rewind_to_other_weights_is_refused(toy, tmp_path):
    path = sfp.train_spec(small_spec(), toy, tmp_path).folder / "provenance.json"
    write_json(path, read_json(path) | {"initial_weights": "another"})
    with pytest.raises(sfp.UserError, match="cannot rewind"):
        sfp.train_spec(small_spec("mrm"), toy, tmp_path)


def probe_outputs(data, results, **split):
    spec = small_spec("sfp_c")
    spec["structure"]["split"] = {"vet_steps": 0, "steps": 20} | split
    return sfp.train_spec(sfp.RunSpec(**spec).parents["split"], data, results).outputs()


@pytest.mark.slow
def test_the_split_scores_no_sample_with_a_network_that_trained_on_it(tmp_path):
    """Random labels can only be memorised, so a held-out prediction is at chance."""
    index = toy_index()
    noise = np.random.RandomState(0).randint(256, size=(len(index), 3, 8, 8)).astype(np.uint8)
    data = write_toy(tmp_path / "noise", index, noise)

    def training_accuracy(cross_fit):
        outputs = probe_outputs(data, tmp_path, cross_fit=cross_fit, steps=150, q=0)
        return (outputs["predicted"] == index["label"])[:96].mean()

    assert training_accuracy(cross_fit=True) < 0.5
    assert training_accuracy(cross_fit=False) > 0.9


@pytest.mark.slow
def test_vetting_takes_wrong_labels_off_the_ood_side(tmp_path):
    index = toy_index(train=600)
    images, wrong = toy_images(index), np.arange(0, 600, 7)
    index.loc[wrong, "label"] = (index["label"][wrong] + 1) % 3
    data = write_toy(tmp_path / "noisy", index, images)
    assert (probe_outputs(data, tmp_path, steps=100)["side"][wrong] == OOD).mean() > 0.9
    assert (
        probe_outputs(data, tmp_path, steps=100, vet_steps=150)["side"][wrong] == SUSPECT
    ).mean() > 0.5


def test_a_head_that_starts_at_zero_has_removed_nothing(toy, results):
    trainer = trainer_for(small_spec(), toy, results)
    trainer.structure.network.weighted_layers()[-1].weight.data.zero_()
    assert trainer.structure.count_removed_weights() == 0
